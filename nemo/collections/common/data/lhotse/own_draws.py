# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Has each rank and DataLoader worker choose its own cuts to reverberate, clip, compress or filter."""

import random

from lhotse import CutSet
from lhotse.dataset.sampling.base import CutSampler
from torch.utils.data import get_worker_info

__all__ = ['with_own_draws']


def with_own_draws(sampler: CutSampler, rank: int) -> CutSampler:
    """Reseeds the sampler's augmentations, which all get the config's seed. Rank 0's first worker keeps it."""
    held = (value for transform in sampler._transforms for value in getattr(transform, '__dict__', {}).values())
    if generators := [value for value in held if isinstance(value, random.Random)]:
        _part_from_others(generators, 'rank', rank)
        sampler._transforms.insert(0, _InEachWorker(generators))
    return sampler


class _InEachWorker:
    def __init__(self, generators: list[random.Random]) -> None:
        self._generators = generators

    def __call__(self, cuts: CutSet) -> CutSet:
        if self._generators and (worker := get_worker_info()) is not None:
            _part_from_others(self._generators, 'worker', worker.id)
            self._generators = []
        return cuts


def _part_from_others(generators: list[random.Random], kind: str, number: int) -> None:
    for generator in generators if number else ():
        generator.seed(f'{generator.random()} {kind} {number}')
