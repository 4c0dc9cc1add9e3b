# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What decides a Lhotse sampler's next pass, in plain types.

Lhotse's own ``state_dict`` refuses a sampler with a constraint, as all of NeMo's have, and leaves out its sources.
"""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from lhotse.dataset import DynamicBucketingSampler
from lhotse.dataset.sampling.base import CutSampler
from lhotse.lazy import LazyIteratorChain, LazyJsonlIterator

from nemo.collections.common.data.lhotse.sampler_graph import source_attribute, stages
from nemo.core.utils.random_streams import Generator, generators_in, set_state, state_of
from nemo.utils import logging, logging_mode

__all__ = ['SamplerState', 'Seed', 'manifest_sizes', 'transform_generators']


Seed = int | str  # a number, 'trng' or 'randomized'
_COUNTERS = ('epoch', 'num_iters', 'num_times_iterated')  # of the passes so far. Sources add them to their seeds


def transform_generators(sampler: CutSampler) -> dict[str, Generator]:
    """The generators of the augmentations that a sampler applies to its batches."""
    transforms = (transform for stage in stages(sampler) for transform in getattr(stage, '_transforms', ()))
    return generators_in((str(index), transform) for index, transform in enumerate(transforms))


def manifest_sizes(sampler: CutSampler) -> list[int]:
    """How many manifests the sampler reads, and the bytes in the first of those that are local."""
    paths = sorted({str(stage.path) for stage in stages(sampler) if isinstance(stage, LazyJsonlIterator)})
    return [len(paths), sum(map(os.path.getsize, filter(os.path.isfile, islice(paths, 100))))]


class SamplerState:
    """Reads and sets a sampler's seeds, and what its sources and augmentations carry from pass to pass."""

    def __init__(self, sampler: CutSampler) -> None:
        self.sampler, self._stages = sampler, list(stages(sampler))
        found = list(self._attributes(('seed', 'shard_seed'), int | str))
        self._seeds = [(stage, name) for stage, name, _ in found]
        self._given, self._last_set = [seed for *_, seed in found], [seed for *_, seed in found]
        chains = [stage for stage in self._stages if isinstance(stage, LazyIteratorChain) and stage.shuffle_iters]
        # In Lhotse 1, each pass shuffles a chain's list in place. With 'trng', any list will do to start from.
        self._chains = [(chain, sorted(_chained(chain), key=_path), self._given_seed(chain)) for chain in chains]

    @property
    def given_seeds(self) -> list[Seed]:
        """As the config has them, or as the user has changed them since."""
        for index, (stage, name) in enumerate(self._seeds):
            if name in getattr(stage, '_seed_modes', {}):
                self._given[index] = stage._seed_modes[name]
            elif getattr(stage, name) != self._last_set[index]:
                self._given[index] = getattr(stage, name)
        return list(self._given)

    def seeds(self, choose: Callable[[int, Seed, Seed], Seed]) -> list[Seed]:
        """What ``choose`` makes of each seed's index, its given value, and its present one."""
        given = self.given_seeds
        return [choose(index, given[index], getattr(*place)) for index, place in enumerate(self._seeds)]

    def set_seeds(self, seeds: list[Seed]) -> None:
        """Sets the order of the passes that start from now on."""
        self._given, self._last_set = self.given_seeds, list(seeds)
        for (stage, name), seed in zip(self._seeds, seeds, strict=True):
            setattr(stage, name, seed)

    def carried(self, with_generators: bool) -> dict[str, Any]:
        """The state between two passes."""
        generators = transform_generators(self.sampler) if with_generators else {}
        return {
            'counters': [count for _, _, count in self._counters()],
            'chains': [None if seed == 'trng' else _order(chain, ordered) for chain, ordered, seed in self._chains],
            'bins': [np.asarray(stage.duration_bins).tolist() for stage in self._bucketing()],
            'generators': {name: state_of(generator) for name, generator in generators.items()},
        }

    def carry_on(self, carried: dict[str, Any]) -> None:
        """Sets the state that ``carried`` gave."""
        for (stage, name, _), count in zip(self._counters(), carried['counters'], strict=False):
            setattr(stage, name, count)
        for (chain, ordered, _), order in zip(self._chains, carried['chains'], strict=False):
            setattr(chain, source_attribute(chain), [ordered[index] for index in order or range(len(ordered))])
        for stage, bins in zip(self._bucketing(), carried['bins'], strict=False):
            stage.duration_bins = [tuple(one) if isinstance(one, list) else one for one in bins]
        for name, generator in transform_generators(self.sampler).items():
            if name in carried['generators']:
                set_state(generator, carried['generators'][name])

    def turn_off_concurrency(self) -> None:
        """Leaves nothing but this state and the seeds to decide a pass."""
        for stage in self._bucketing():
            if stage.concurrent:
                stage.concurrent = False
                logging.info(
                    "concurrent_bucketing is off for finite training data: it makes batches depend on timing, and a "
                    "resumed job couldn't find its place.",
                    mode=logging_mode.ONCE,
                )

    def _given_seed(self, stage: Any) -> Seed | None:
        seed: Seed | None = getattr(stage, '_seed_modes', {}).get('seed', stage.seed)
        return seed

    def _counters(self) -> list[tuple[Any, str, int]]:
        return [one for one in self._attributes(_COUNTERS, int) if not isinstance(one[0], CutSampler)]

    def _attributes(self, names: tuple[str, ...], kind: Any) -> Iterator[tuple[Any, str, Any]]:
        for stage in self._stages:
            yield from ((stage, name, vars(stage)[name]) for name in names if isinstance(vars(stage).get(name), kind))

    def _bucketing(self) -> list[Any]:
        return [stage for stage in self._stages if isinstance(stage, DynamicBucketingSampler)]


def _chained(chain: LazyIteratorChain) -> list[Any]:
    return list(getattr(chain, source_attribute(chain)))


def _path(source: object) -> str:
    return str(getattr(source, 'path', ''))


def _order(chain: LazyIteratorChain, ordered: list[Any]) -> list[int]:
    indices = {id(source): index for index, source in enumerate(ordered)}
    return [indices[id(source)] for source in _chained(chain)]
