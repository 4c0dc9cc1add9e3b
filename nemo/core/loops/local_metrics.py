# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Keeps a model's torchmetrics objects from syncing in evaluation steps, and says so where that may mislead."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from lightning.pytorch import LightningModule
from torchmetrics import Metric

from nemo.utils import logging, logging_mode

__all__ = ['metrics_on_this_rank']


_PLUMBING = ('torchmetrics.', 'contextlib', __name__)
_KNOWN_CALLERS = ('nemo.', 'lightning.')


@contextmanager
def metrics_on_this_rank(model: LightningModule) -> Iterator[None]:
    """In the block, ``compute()`` gives this rank's value."""
    # Of torchmetrics' switches, only this one survives a call to the metric's forward().
    metrics = {name: metric for name, metric in model.named_modules() if isinstance(metric, Metric)}
    checks = [(metric, metric.distributed_available_fn) for metric in metrics.values()]
    for name, metric in metrics.items():
        metric.distributed_available_fn = partial(_never, model, name, metric)
    try:
        yield
    finally:
        for metric, check in checks:
            metric.distributed_available_fn = check
            metric._computed = None  # a step may have left this rank's value in the cache


def _never(model: LightningModule, name: str, metric: Metric) -> bool:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get('__name__', '').startswith(_PLUMBING):
        frame = frame.f_back
    if metric._to_sync and not frame.f_globals.get('__name__', '').startswith(_KNOWN_CALLERS):
        split = 'test_ds' if model.trainer.testing else 'validation_ds'
        logging.warning(
            f"{type(model).__name__}: {name}.compute() in an evaluation step covers this rank's batch alone "
            f"({frame.f_code.co_filename}:{frame.f_lineno}). That is right for step outputs, which the ranks "
            f"gather. For a total that you keep elsewhere, set +model.{split}.evaluate_in_lockstep=true.",
            mode=logging_mode.ONCE,
        )
    return False
