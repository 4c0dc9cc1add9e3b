# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Positions in NeMo's own tarred datasets, bucketed or not. Finished shards are not opened again."""

import copy
import random
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from torch.utils.data import DataLoader

from nemo.collections.common.data.shard_shares import shard_lists
from nemo.collections.common.data.tarred_audio import TarredAudio
from nemo.collections.common.data.tarred_sets import tarred_sets, with_tarred_sets_replaced
from nemo.core.loops.positions.plain import manifest_fingerprint
from nemo.core.loops.positions.reader import Position, Run
from nemo.core.loops.positions.workers import WorkerPasses, WorkersReader
from nemo.core.utils.random_streams import mixed_seed, set_state, state_of
from nemo.core.utils.shallow_copy import shallow_copy
from nemo.utils import webdataset as wds

__all__ = ['TarredReader', 'shard_shuffles']


def shard_shuffles(dataset: object) -> list[Any]:
    """The stages of a tarred dataset's pipeline that shuffle, with a buffer of any size."""
    stages = getattr(getattr(dataset, '_dataset', None), 'pipeline', ())
    return [stage for stage in stages if getattr(stage, 'f', None) is wds.shuffle.f]


class TarredReader(WorkersReader):
    """A worker's place says, for each bucket, how many shards it has finished and how many items of the next.

    WebDataset would seed its shuffle from the clock. Here the seed follows from the run's.
    """

    def __init__(self, loader: DataLoader[Any], run: Run) -> None:
        super().__init__(loader, run)
        self._sets = tarred_sets(loader)
        self._is_shuffled = any(stage.args[0] > 1 for one in self._sets for stage in shard_shuffles(one))
        self.goes_on = self._is_shuffled and run.limits_epochs
        self._bucket_order = state_of(loader.dataset.rnd_gen) if hasattr(loader.dataset, 'rnd_gen') else None

    @classmethod
    def reads(cls, loader: DataLoader[Any]) -> bool:
        sets = tarred_sets(loader)
        return bool(sets) and all(map(_has_known_stages, sets))

    def data(self) -> Any:
        shards = [len(one.all_shards) for one in shard_lists(self.loader.dataset)]
        return [shards, *manifest_fingerprint(self.loader.dataset)]

    def layout(self) -> dict[str, Any]:
        shares = [len(one.urls) for one in shard_lists(self.loader.dataset)]
        return super().layout() | {'shares': shares, 'shuffle': [shard_shuffles(one)[0].args[0] for one in self._sets]}

    def in_new_order(self, batches: int) -> Position | None:
        return self.new_pass(0) if self._is_shuffled else None

    def new_pass(self, number: int) -> Position:
        return super().new_pass(number) | {'bucket_order': self._bucket_order}

    def _new_passes(self, position: Position) -> WorkerPasses:
        self._bucket_order = position['bucket_order']  # an unseeded job has drawn another
        passes = _ShardPasses(self.loader.dataset, position, self.run, self.goes_on)
        passes.bucket_order = self._bucket_order
        passes.keeps_generator = self.loader.persistent_workers or not self.loader.num_workers
        return passes


def _has_known_stages(dataset: Any) -> bool:
    stages, shuffles = dataset._dataset.pipeline, shard_shuffles(dataset)
    shuffles_shards = shuffles == stages[2:3] and len(shuffles[0].args) == 1 and not shuffles[0].kw
    return shuffles_shards and getattr(stages[-1], 'f', None) is wds.map.f


class _ShardPasses(WorkerPasses):
    bucket_order: Any
    keeps_generator: bool  # from pass to pass. A new worker gets it as the loader was built

    def _items(self) -> Iterator[Any]:
        self._sets = 0
        dataset = with_tarred_sets_replaced(self.dataset, self._counted)
        if self.bucket_order is not None:
            dataset.rnd_gen = copy.deepcopy(dataset.rnd_gen)
            set_state(dataset.rnd_gen, self.bucket_order)
            for _ in range(self.place['pass'] if self.keeps_generator else 0):
                dataset.rnd_gen.permutation(len(dataset.datasets))
        yield from dataset

    def _counted(self, dataset: Any) -> Any:
        name, self._sets = f'set {self._sets}', self._sets + 1
        shards, split, shuffle, *reading, decode = dataset._dataset.pipeline
        seed = mixed_seed(self.run.seed, self.run.rank, self.worker, self.place['pass'], name)
        stages = [shards, split, wds.shuffle(*shuffle.args, rng=random.Random(seed))]
        # WebDataset's own tar reader opens the next shard before it gives the last item of one.
        if isinstance(reading[0], TarredAudio):
            stages.append(partial(self._unfinished_shards, name))
        pipeline = wds.DataPipeline(*stages, *reading, partial(self._new_items, name), decode)
        return shallow_copy(dataset, {'_dataset': pipeline}, use_hooks=True)

    def _unfinished_shards(self, name: str, shards: Iterable[Any]) -> Iterator[Any]:
        for number, shard in enumerate(shards):
            if number >= self.place.get(name, (0, 0))[0]:
                yield shard
                self.place = self.place | {name: (number + 1, 0)}

    def _new_items(self, name: str, items: Iterable[Any]) -> Iterator[Any]:
        shard, count = self.place.get(name, (0, 0))[0], 0
        for item in items:
            finished, taken = self.place.get(name, (0, 0))
            shard, count = finished, count + 1 if finished == shard else 1
            if count > taken:
                self.place = self.place | {name: (shard, count)}
                yield item
