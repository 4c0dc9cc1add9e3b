# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Positions in a finite, iterable-style Lhotse loader, as of tarred data with ``force_finite``."""

import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from lhotse.dataset import IterableDatasetWrapper
from lhotse.dataset.dataloading import resolve_seed
from torch.utils.data import DataLoader, get_worker_info

from nemo.collections.common.data.lhotse.sampler_graph import repeats
from nemo.collections.common.data.lhotse.sampler_state import (
    SamplerState,
    Seed,
    manifest_sizes,
    transform_generators,
)
from nemo.core.loops.positions.lhotse import LhotseReader, is_lhotses_own, is_shuffled, sampler_layout
from nemo.core.loops.positions.reader import Position, Run, until_exhausted
from nemo.core.loops.positions.workers import END, Place, WorkerPasses, WorkersReader
from nemo.core.utils.random_streams import mixed_seed, reseed

__all__ = ['LhotseWorkersReader']


class LhotseWorkersReader(WorkersReader):
    """Each worker has a sampler, which it runs again up to its place. That reads the shards, but decodes nothing."""

    fills_epochs = False  # Lhotse's workers go on by themselves, and end an epoch where their pass ends

    def __init__(self, loader: DataLoader[Any], run: Run) -> None:
        super().__init__(loader, run)
        self._sampler = loader.dataset.sampler  # type: ignore[attr-defined]
        self._state = SamplerState(self._sampler)
        self._persists = loader.persistent_workers or not loader.num_workers
        self.keeps_prefetched = is_shuffled(self._sampler) and run.limits_epochs
        self.goes_on = self._persists or self.keeps_prefetched

    @classmethod
    def reads(cls, loader: DataLoader[Any]) -> bool:
        dataset: Any = loader.dataset
        if type(dataset) is not IterableDatasetWrapper or loader.batch_size is not None:
            return False
        is_altered = dataset.auto_increment_epoch or dataset.reset_on_iter
        return is_lhotses_own(dataset.sampler) and not (repeats(dataset.sampler) or is_altered)

    def data(self) -> Any:
        return [*manifest_sizes(self._sampler), len(self._state.given_seeds)]

    def layout(self) -> dict[str, Any]:
        return super().layout() | sampler_layout(self._sampler)

    def can_replay(self, position: Position) -> bool:
        places = position['places'].values()
        return all(place.get('seconds', 0) <= LhotseReader.most_seconds_to_sample for place in places)

    def next_pass(self, position: Position) -> Position:
        places = (self._latest or position)['places'] if self._persists else {}
        return super().next_pass(position) | {'places': {worker: _after(place) for worker, place in places.items()}}

    def release(self) -> None:
        super().release()
        self._state.set_seeds(self._state.given_seeds)

    def _new_passes(self, position: Position) -> WorkerPasses:
        passes = _CutPasses(self.loader.dataset, position, self.run, self.goes_on)
        passes.state = self._state
        return passes


def _after(place: Place) -> Place:
    return {'pass': place['pass'] + 1, 'batches': 0, 'carried': place['carried']}


class _CutPasses(WorkerPasses):
    state: SamplerState
    _has_own_draws = False

    def next_place(self) -> Place:
        return _after(self.place)

    def _items(self) -> Iterator[Any]:
        if self.place.get('has_ended'):
            return
        dataset, state, is_worker = self.dataset, self.state, get_worker_info() is not None
        state.carry_on(self.place.get('carried') or state.carried(with_generators=False))
        seeds = self.place.get('seeds') or state.seeds(self._seed)
        self.place = self.place | {'seeds': seeds, 'carried': state.carried(with_generators=not is_worker)}
        state.set_seeds(seeds)
        state.turn_off_concurrency()
        sampled = until_exhausted(iter(dataset.sampler).__next__)
        deque(islice(sampled, self.place['batches']), maxlen=0)
        if is_worker and (self.run.resumed_at is not None or self.place['batches']) and not self._has_own_draws:
            self._draw_anew()
        start = time.monotonic()
        for cuts in sampled:
            self.place = self.place | {'seconds': self.place.get('seconds', 0) + time.monotonic() - start}
            dataset._update_dataloading_info(cuts)
            yield dataset.dataset[cuts]
            start = time.monotonic()
        self.place = self.place | {'has_ended': True, 'seconds': 0, 'carried': state.carried(not is_worker)}
        yield END

    def _seed(self, index: int, given: Seed, present: Seed) -> Seed:
        if given == 'trng':
            return mixed_seed(self.run.true_random_seed, self.run.rank, self.worker, self.place['pass'], index)
        return int(resolve_seed(given))

    def _draw_anew(self) -> None:
        """Lhotse seeds a worker alike in every job, so its augmentations would repeat."""
        self._has_own_draws = True
        seed = mixed_seed(self.run.seed, self.run.rank, self.worker, self.run.resumed_at, self.place['batches'])
        reseed(seed)
        for name, generator in transform_generators(self.state.sampler).items():
            generator.seed(mixed_seed(seed, name))  # type: ignore[call-arg]
