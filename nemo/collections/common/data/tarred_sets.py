# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds the tarred datasets behind a loader."""

from collections.abc import Callable
from typing import Any

from torch.utils.data import ChainDataset, DataLoader

from nemo.core.utils.nested_datasets import chained_datasets, nested_datasets
from nemo.core.utils.shallow_copy import shallow_copy
from nemo.utils import webdataset as wds

__all__ = ['tarred_sets', 'with_tarred_sets_replaced']


# Where the datasets are defined whose way of iterating is known. A subclass that has its own may never end.
_KNOWN_PACKAGE = 'nemo.collections.asr.data'


def tarred_sets(loader: object) -> list[Any]:
    """The tarred datasets that the loader reads through once, in buckets or not. Empty if it does anything else.

    Their length is that of the manifest. It says neither how much a rank gets, nor in how many batches.
    """
    if not isinstance(loader, DataLoader):
        return []
    sets = [one for one in nested_datasets(loader.dataset, _read_in_turn) if not _read_in_turn(one)]
    return sets if all(map(_is_one_pass_over_shards, sets)) else []


def with_tarred_sets_replaced(dataset: Any, replace: Callable[[Any], object]) -> Any:
    """A copy of the chains and buckets that ``tarred_sets`` opens, around ``replace(one)`` for each set in them."""
    inner = [with_tarred_sets_replaced(one, replace) for one in _read_in_turn(dataset)]
    if not inner:
        return replace(dataset)
    attributes = {'datasets': inner} if isinstance(dataset, ChainDataset) else {'wrapped_dataset': inner[0]}
    return shallow_copy(dataset, attributes, use_hooks=True)


def _read_in_turn(dataset: object) -> list[object]:
    if not _iterates_in_a_known_way(dataset):
        return []
    return [dataset.wrapped_dataset] if hasattr(dataset, 'wrapped_dataset') else chained_datasets(dataset)


def _is_one_pass_over_shards(dataset: object) -> bool:
    pipeline = getattr(dataset, '_dataset', None) if _iterates_in_a_known_way(dataset) else None
    return isinstance(pipeline, wds.DataPipeline) and pipeline.repetitions == 1


def _iterates_in_a_known_way(dataset: object) -> bool:
    iterates = getattr(type(dataset), '__iter__', None)
    return iterates is ChainDataset.__iter__ or getattr(iterates, '__module__', '').startswith(_KNOWN_PACKAGE)
