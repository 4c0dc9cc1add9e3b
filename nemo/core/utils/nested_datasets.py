# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Walks datasets that are made of other datasets: chains, buckets, concatenations and mixes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch.utils.data import ChainDataset

__all__ = ['chained_datasets', 'inner_datasets', 'nested_datasets']


def nested_datasets(dataset: object, inner: Callable[[Any], Iterable[object]], once: bool = False) -> Iterator[Any]:
    """The dataset, then those inside it, depth first.

    Args:
        dataset: The outermost one.
        inner: Gives those directly inside a dataset, and so decides which kinds of wrapper are opened.
        once: Whether to pass over a dataset that has come already, as where wrappers may refer to each other.
    """
    pending, met = [dataset], {}
    while pending:
        one = pending.pop()
        if one is not None and not (once and id(one) in met):
            met[id(one)] = one  # held, so that its id isn't used again
            yield one
            pending += reversed(list(inner(one)))


def chained_datasets(dataset: object) -> list[object]:
    """The datasets that a ``ChainDataset`` reads one after the other. Empty for any other dataset."""
    return list(dataset.datasets) if isinstance(dataset, ChainDataset) else []


def inner_datasets(dataset: object) -> list[object]:
    """The datasets directly inside a chain, a concatenation, a mix or a bucket."""
    parts = getattr(dataset, 'datasets', ())
    listed = parts.values() if isinstance(parts, Mapping) else parts if isinstance(parts, Sequence) else ()
    return [one for one in (*listed, getattr(dataset, 'wrapped_dataset', None)) if one is not None]
