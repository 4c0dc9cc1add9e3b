# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Builds a model's loaders again, if what they were built from has changed and nobody has replaced them since.

This waits for the Trainer, because most callers set up new data right after the change.
"""

from collections.abc import Iterator
from typing import Any

from torch.utils._pytree import tree_leaves

from nemo.utils import logging

# Each config section: where its loaders are, what builds them, and the stages that use them.
_SPLITS = {
    'train_ds': ('_train_dl', 'setup_training_data', ('fit',)),
    'validation_ds': ('_validation_dl', 'setup_multiple_validation_data', ('fit', 'validate')),
    'test_ds': ('_test_dl', 'setup_multiple_test_data', ('test',)),
}


def mark_loaders_stale(model: Any, reason: str) -> None:
    """Marks the loaders that the model has now. ``reason`` completes "it was built before"."""
    for section in _SPLITS:
        for loader in _loaders(model, section):
            loader._built_before = reason


def rebuild_stale_loaders(model: Any, stage: str | None) -> None:
    """Builds the marked loaders that the stage uses again, from the model's config."""
    for section, (_, method, stages) in _SPLITS.items():
        reasons = [loader._built_before for loader in _loaders(model, section) if '_built_before' in vars(loader)]
        if not reasons or stage not in stages:
            continue
        if model.cfg.get(section) is None:
            logging.warning(f"A loader was built before {reasons[0]}, and there is no {section} to build it from.")
        else:
            logging.warning(f"Building the loader of {section} again: it was built before {reasons[0]}.")
            getattr(model, method)(model.cfg[section])


def _loaders(model: Any, section: str) -> Iterator[Any]:
    leaves = tree_leaves(getattr(model, _SPLITS[section][0], None))
    return (leaf for leaf in leaves if hasattr(leaf, '__dict__') and hasattr(leaf, '__iter__'))
