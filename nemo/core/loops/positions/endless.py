# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Streams that have no position to go back to. A resumed job gives them an order of its own."""

import random
from functools import partial
from typing import Any

from lhotse.dataset import IterableDatasetWrapper
from lhotse.dataset.dataloading import worker_init_fn
from torch.utils.data import DataLoader

from nemo.collections.common.data.dataset import CodeSwitchedDataset, ConcatDataset
from nemo.collections.common.data.lhotse.sampler_graph import repeats, stages
from nemo.collections.common.data.lhotse.sampler_state import SamplerState, Seed, transform_generators
from nemo.core.loops.positions.lhotse import is_shuffled
from nemo.core.loops.positions.reader import Batches, Position, Reader, Run
from nemo.core.loops.positions.tarred import shard_shuffles
from nemo.core.utils.nested_datasets import inner_datasets, nested_datasets
from nemo.core.utils.random_streams import mixed_seed
from nemo.utils import logging

__all__ = ['EndlessCutsReader', 'MixedSetsReader']


class _Reordered(Reader):
    def can_replay(self, position: Position) -> bool:
        return False

    def rest_of(self, position: Position, layout: dict[str, Any]) -> Position:
        return self.next_pass(position)

    def in_new_order(self, batches: int) -> Position:
        return self.new_pass(0)


class EndlessCutsReader(_Reordered):
    """For tarred Lhotse data, which repeats. Each seed but 'trng' is mixed with the step at which the job resumes."""

    def __init__(self, loader: DataLoader[Any], run: Run) -> None:
        super().__init__(loader, run)
        self._state: SamplerState | None = None
        self._stand_ins: dict[str, object] = {}

    @classmethod
    def reads(cls, loader: DataLoader[Any]) -> bool:
        return isinstance(loader.dataset, IterableDatasetWrapper) and repeats(loader.dataset.sampler)

    def release(self) -> None:
        super().release()
        if self._state is not None:
            self._state.set_seeds(self._state.given_seeds)

    def _read(self, position: Position) -> Batches:
        if self.run.resumed_at is not None and self._state is None:
            self._reorder(self.run.resumed_at)
        return ((batch, position) for batch in self._start(position, **self._stand_ins))

    def _reorder(self, step: int) -> None:
        sampler, init = self.loader.dataset.sampler, self.loader.worker_init_fn  # type: ignore[attr-defined]
        process_seed = self.run.seed
        if isinstance(init, partial) and init.func is worker_init_fn:  # it gives the seed for 'randomized'
            process_seed = init.keywords.get('seed', 0)
            self._stand_ins['worker_init_fn'] = partial(init, seed=mixed_seed(process_seed, step))

        def seed(index: int, given: Seed, present: Seed) -> Seed:
            if given == 'randomized' and not self.loader.num_workers:
                return mixed_seed(process_seed, step, self.run.rank)
            return mixed_seed(given, step) if isinstance(given, int) else given

        self._state = SamplerState(sampler)
        self._state.set_seeds(self._state.seeds(seed))
        for generator in transform_generators(sampler).values():
            generator.seed(mixed_seed(generator.random(), step))  # type: ignore[union-attr,call-arg]
        if not is_shuffled(sampler) and not any(getattr(stage, 'shuffle_shards', False) for stage in stages(sampler)):
            logging.warning(
                "The training stream isn't shuffled, so this job reads it from the start again. Set train_ds.shuffle="
                "true to have each job train on other data."
            )


class MixedSetsReader(_Reordered):
    """For shuffled, concatenated or code-switched sets. Their shard orders follow from the run's seed."""

    def __init__(self, loader: DataLoader[Any], run: Run) -> None:
        super().__init__(loader, run)
        self._shuffles = _shuffles(loader)
        self._settings: dict[str, Any] = getattr(loader.dataset, 'sampling_kwargs', {})
        self._given_seed = self._settings.get('seed')
        self.goes_on = bool(self._shuffles) and run.limits_epochs
        self._under_way: Batches | None = None

    @classmethod
    def reads(cls, loader: DataLoader[Any]) -> bool:
        dataset = loader.dataset
        if not isinstance(dataset, ConcatDataset | CodeSwitchedDataset):
            return False
        has_lists = any(hasattr(one, 'manifest_processor') and not shard_shuffles(one) for one in _sets(loader))
        return bool(_shuffles(loader)) or (has_lists and dataset.shuffle)

    def release(self) -> None:
        super().release()
        for stage in self._shuffles:
            stage.kw.pop('rng', None)
        if 'seed' in self._settings:
            self._settings['seed'] = self._given_seed

    def _read(self, position: Position) -> Batches:
        if self._under_way is None or not position.get('from_earlier_epoch'):
            run = self.run
            for index, stage in enumerate(self._shuffles):
                stage.kw['rng'] = random.Random(
                    mixed_seed(run.seed, run.rank, position['pass'], run.resumed_at, index)
                )
            if self._given_seed is not None and run.resumed_at is not None:
                self._settings['seed'] = mixed_seed(self._given_seed, run.resumed_at)
            self._under_way = ((batch, position) for batch in self._start(position))
        return self._under_way


def _sets(loader: DataLoader[Any]) -> list[Any]:
    return list(nested_datasets(loader.dataset, inner_datasets))


def _shuffles(loader: DataLoader[Any]) -> list[Any]:
    shuffles = (stage for one in _sets(loader) for stage in shard_shuffles(one))
    return [stage for stage in shuffles if len(stage.args) == 1 and stage.args[0] > 1 and not stage.kw]
