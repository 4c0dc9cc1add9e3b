# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Looks inside a Lhotse sampler, at the chain of lazy iterators that feeds it.

The chain says what a loader does, whoever built it and from whichever of the many config forms.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from lhotse.dataset import IterableDatasetWrapper, ZipSampler
from lhotse.dataset.sampling.base import CutSampler
from lhotse.lazy import LazyInfiniteApproximateMultiplexer, LazyRepeater

# Noise that is mixed in decides neither which utterances come nor when they end.
_NOT_SOURCES = ('mix_in_cuts',)


def sampler_of(loader: object) -> CutSampler | None:
    """The Lhotse sampler that drives a loader, of the map or the iterable kind."""
    dataset = getattr(loader, 'dataset', None)
    sampler = getattr(dataset if isinstance(dataset, IterableDatasetWrapper) else loader, 'sampler', None)
    return sampler if isinstance(sampler, CutSampler) else None


def stages(stage: Any) -> Iterator[Any]:
    """A sampler or iterator, then all that it reads from, in an order that depends only on the chain's shape."""
    yield stage
    for source in _sources(stage):
        yield from stages(source)


def rebuilt(stage: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the chain, in which each stage's copy has been replaced by ``change(copy)``. The data is shared."""
    twin = object.__new__(type(stage))
    vars(twin).update(vars(stage))
    for name, value in _links(stage):
        if _is_stage(value):
            vars(twin)[name] = rebuilt(value, change)
        else:
            vars(twin)[name] = type(value)(rebuilt(item, change) if _is_stage(item) else item for item in value)
    return change(twin)


def repeats(stage: Any) -> bool:
    """Whether it goes on for ever."""
    if isinstance(stage, LazyInfiniteApproximateMultiplexer) or (
        isinstance(stage, LazyRepeater) and stage.times is None
    ):
        return True
    sources = [repeats(source) for source in _sources(stage)]
    ends_with_the_first = isinstance(stage, ZipSampler) or getattr(stage, 'stop_early', False)
    return all(sources) if ends_with_the_first else any(sources)


def _links(stage: Any) -> Iterator[tuple[str, Any]]:
    for name, value in vars(stage).items():
        first = value[0] if type(value) in (list, tuple) and value else value
        if name not in _NOT_SOURCES and _is_stage(first):
            yield name, value


def _sources(stage: Any) -> list[Any]:
    groups = ([value] if _is_stage(value) else value for _, value in _links(stage))
    return [item for group in groups for item in group if _is_stage(item)]


def _is_stage(value: object) -> bool:
    if isinstance(value, CutSampler):
        return True
    # An Iterator is a pass that is under way, which the next pass replaces.
    is_data = isinstance(value, Iterator | Mapping | Sequence) or hasattr(value, '__array__')
    return isinstance(value, Iterable) and hasattr(value, '__dict__') and not is_data
