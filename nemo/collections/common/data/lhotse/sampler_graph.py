# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds, and changes, how a Lhotse loader's sampler splits and orders its data.

A sampler reads from a graph of lazy iterators, its *stages*. They say what a loader does, whoever built it and from
whichever of the many config forms.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from lhotse.dataset import DynamicBucketingSampler, IterableDatasetWrapper, ZipSampler
from lhotse.dataset.dataloading import resolve_seed
from lhotse.dataset.sampling.base import CutSampler
from lhotse.lazy import LazyInfiniteApproximateMultiplexer, LazyIteratorChain, LazyRepeater

from nemo.core.utils.shallow_copy import shallow_copy
from nemo.utils import logging, logging_mode

__all__ = [
    'Loader',
    'StreamOrder',
    'is_split',
    'rebuilt',
    'repeats',
    'sampler_of',
    'single_pass',
    'source_attribute',
    'sources_of',
    'stages',
    'unsplit',
]


Loader = TypeVar('Loader')


def unsplit(loader: Loader) -> Loader:
    """Makes a Lhotse loader yield every batch on this rank, in place. Any other loader does so already."""
    _keep_every_batch(getattr(loader, 'sampler', None))
    return loader


def _keep_every_batch(sampler: object) -> None:
    if isinstance(sampler, CutSampler):
        sampler.rank, sampler.world_size = 0, 1


# Noise that is mixed in decides neither which utterances come nor when they end.
_NOT_SOURCES = ('mix_in_cuts',)


def sampler_of(loader: object) -> CutSampler | None:
    """The Lhotse sampler that drives a loader, of the map or the iterable kind."""
    dataset = getattr(loader, 'dataset', None)
    sampler = getattr(dataset if isinstance(dataset, IterableDatasetWrapper) else loader, 'sampler', None)
    return sampler if isinstance(sampler, CutSampler) else None


def stages(stage: Any) -> Iterator[Any]:
    """A sampler or iterator, then all that it reads from, in an order that depends only on the graph's shape."""
    yield stage
    for source in sources_of(stage):
        yield from stages(source)


def rebuilt(stage: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the graph, in which each stage's copy has been replaced by ``change(copy)``. The data is shared."""

    def copied(link: Any) -> Any:
        if _is_stage(link):
            return rebuilt(link, change)
        return type(link)(rebuilt(item, change) if _is_stage(item) else item for item in link)

    return change(shallow_copy(stage, {name: copied(link) for name, link in _links(stage)}))


def single_pass(sampler: CutSampler) -> CutSampler:
    """A copy of a sampler that yields the batches of all ranks, and ends after one pass over its sources."""

    def once(stage: Any) -> Any:
        _keep_every_batch(stage)
        if isinstance(stage, LazyRepeater) and stage.times is None:
            stage.times = 1
        if isinstance(stage, LazyInfiniteApproximateMultiplexer):
            return LazyIteratorChain(*getattr(stage, source_attribute(stage)))
        return stage

    return rebuilt(sampler, once)


def source_attribute(stage: object) -> str:
    """Where a chain, a multiplexer or a repeater keeps what it reads. Lhotse 2 has renamed these attributes."""
    return next(name for name in ('iterators', 'iterator', 'sources', 'source') if name in vars(stage))


def repeats(stage: Any) -> bool:
    """Whether a sampler or iterator goes on for ever."""
    if isinstance(stage, LazyInfiniteApproximateMultiplexer) or (
        isinstance(stage, LazyRepeater) and stage.times is None
    ):
        return True
    sources = [repeats(source) for source in sources_of(stage)]
    ends_with_the_first = isinstance(stage, ZipSampler) or getattr(stage, 'stop_early', False)
    return all(sources) if ends_with_the_first else any(sources)


def _links(stage: Any) -> Iterator[tuple[str, Any]]:
    for name, value in vars(stage).items():
        first = value[0] if type(value) in (list, tuple) and value else value
        if name not in _NOT_SOURCES and _is_stage(first):
            yield name, value


def sources_of(stage: Any) -> list[Any]:
    """The stages that one reads from directly."""
    groups = ([value] if _is_stage(value) else value for _, value in _links(stage))
    return [item for group in groups for item in group if _is_stage(item)]


def _is_stage(value: object) -> bool:
    if isinstance(value, CutSampler):
        return True
    # An Iterator is a pass that is under way, which the next pass replaces.
    is_data = isinstance(value, Iterator | Mapping | Sequence) or hasattr(value, '__array__')
    return isinstance(value, Iterable) and hasattr(value, '__dict__') and not is_data


@dataclass(frozen=True)
class StreamOrder:
    """All that may make one process's stream of batches differ from another's. Draw it on one, and impose it on all.

    A map-style sampler on each rank builds all batches, and keeps every n-th. That partitions the data only if all
    ranks build the same ones. Otherwise utterances are lost and repeated, and the ranks' batch counts differ.
    """

    seed: int
    # Each process estimates these from the start of its own stream.
    duration_bins: list[Any]

    @classmethod
    def draw(cls, sampler: CutSampler) -> 'StreamOrder':
        """Draws a new order each time, as the sampler itself would for each pass."""
        modes = [mode for stage in stages(sampler) for mode in _seed_modes(stage).values()]
        return cls(resolve_seed(modes[0]) if modes else 0, [stage.duration_bins for stage in _bucketing(sampler)])

    def impose(self, sampler: CutSampler) -> None:
        """Sets the order of the passes that start from now on. Seeds given as numbers stay."""
        for index, stage in enumerate(stages(sampler)):
            if modes := _seed_modes(stage):
                stage._seed_modes = modes
                vars(stage).update(dict.fromkeys(modes, self.seed + index))
        for stage, bins in zip(_bucketing(sampler), self.duration_bins, strict=False):
            stage.duration_bins = bins
            if stage.concurrent:
                stage.concurrent = False
                logging.info(
                    "concurrent_bucketing is off for a stream that ranks share: it makes batches depend on timing.",
                    mode=logging_mode.ONCE,
                )


def is_split(sampler: CutSampler) -> bool:
    """Whether a sampler keeps only this rank's share of its batches."""
    return any(isinstance(stage, CutSampler) and stage.world_size > 1 for stage in stages(sampler))


def _seed_modes(stage: Any) -> dict[str, Any]:
    """The stage's seeds that each process would draw for itself, such as 'trng', by attribute."""
    given = {name: getattr(stage, name, None) for name in ('seed', 'shard_seed')}
    return getattr(stage, '_seed_modes', {name: mode for name, mode in given.items() if isinstance(mode, str)})


def _bucketing(sampler: CutSampler) -> list[Any]:
    return [stage for stage in stages(sampler) if isinstance(stage, DynamicBucketingSampler)]
