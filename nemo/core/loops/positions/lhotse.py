# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Positions in a map-style Lhotse loader. A resumed pass is sampled again up to its position, without audio."""

import dataclasses
import json
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain, count
from typing import Any

from lhotse.dataset import DynamicBucketingSampler, DynamicCutSampler
from lhotse.dataset.dataloading import resolve_seed
from lhotse.dataset.sampling.base import CutSampler
from torch.utils.data import DataLoader

from nemo.collections.common.data.lhotse.bookmarks import Bookmarks
from nemo.collections.common.data.lhotse.sampler_graph import is_split, repeats, stages
from nemo.collections.common.data.lhotse.sampler_state import (
    SamplerState,
    Seed,
    manifest_sizes,
    transform_generators,
)
from nemo.core.loops.positions.reader import Batches, Position, Run, until_exhausted
from nemo.core.loops.positions.sampled import SampledReader
from nemo.core.utils.random_streams import mixed_seed
from nemo.core.utils.shallow_copy import shallow_copy
from nemo.utils import logging

__all__ = ['LhotseReader', 'is_lhotses_own', 'is_shuffled', 'sampler_layout']


def is_lhotses_own(sampler: object) -> bool:
    """False for a sampler of the user's, and for one whose state the user has restored."""
    if not isinstance(sampler, CutSampler) or sampler._just_restored_state:
        return False
    return all(type(one).__module__.startswith('lhotse.') for one in stages(sampler) if isinstance(one, CutSampler))


def is_shuffled(sampler: CutSampler) -> bool:
    """Whether a sampler, or one that it combines, shuffles."""
    return any(stage.shuffle for stage in stages(sampler) if isinstance(stage, CutSampler))


def sampler_layout(sampler: CutSampler) -> dict[str, Any]:
    """The settings that make batches of cuts, by sampler."""
    names = ('world_size', 'shuffle', 'drop_last', 'shuffle_buffer_size', 'buffer_size', 'max_duration', 'max_cuts')
    samplers = [stage for stage in stages(sampler) if isinstance(stage, CutSampler)]
    settings = [_plain({name: vars(one)[name] for name in names if name in vars(one)}) for one in samplers]
    constraints = [_constraint_settings(getattr(one, 'constraint', None)) for one in samplers]
    kinds = [[type(one).__name__, type(getattr(one, 'constraint', None)).__name__] for one in samplers]
    return {'kinds': kinds, 'settings': settings, 'constraints': constraints}


class LhotseReader(SampledReader):
    """After a change of layout, a position's ``legs`` say how each earlier job batched what it was left.

    An endless stream, and a pass that would take too long to sample again, go on from their manifests' bookmarks in a
    new order. The cuts that were in the sampler's buffer then wait for the next pass.
    """

    # Beyond this, a job with a time limit might spend all of it on sampling again.
    most_seconds_to_sample = 600.0

    def __init__(self, loader: DataLoader[Any], run: Run) -> None:
        super().__init__(loader, run)
        self._is_endless, self.shares_order = repeats(self.sampler), is_split(self.sampler)
        self.goes_on = is_shuffled(self.sampler) and run.limits_epochs
        self._state, self._bookmarks = SamplerState(self.sampler), Bookmarks(self.sampler)
        self._cuts = getattr(self.sampler, 'cuts', None)
        self._under_way: tuple[dict[str, Any], Batches] | None = None

    @classmethod
    def reads(cls, loader: DataLoader[Any]) -> bool:
        return is_lhotses_own(loader.sampler) and loader.batch_sampler is None

    def data(self) -> Any:
        return [*manifest_sizes(self.sampler), len(self._state.given_seeds), len(self._bookmarks.rows())]

    def layout(self) -> dict[str, Any]:
        return sampler_layout(self.sampler) | {'ranks': self.run.world_size}

    def can_replay(self, position: Position) -> bool:
        return not self._is_endless and position['seconds'] <= self.most_seconds_to_sample

    def rest_of(self, position: Position, layout: dict[str, Any]) -> Position | None:
        if not self.can_replay(position):
            if not self._is_endless:
                logging.warning(
                    f"Finding the very batch would take about {position['seconds']:.0f} s. The pass goes on from the "
                    "lines that it had read to, in a new order, and the cuts in its buffer wait for the next pass."
                )
            start = self.new_pass(position['pass']) | {'from_earlier_epoch': position.get('from_earlier_epoch')}
            return start | {'order': {'rows': position['rows'], 'step': self.run.resumed_at}, 'rows': position['rows']}
        if 'seeds' not in position['order']:
            return position
        own = self.layout()
        is_known = type(self.sampler) in (DynamicCutSampler, DynamicBucketingSampler) and len(self.sampler.cuts) == 1
        splits_all = all(one['settings'][0]['world_size'] == one['ranks'] for one in (layout, own))
        if not (is_known and splits_all and layout['kinds'] == own['kinds']):
            return None
        leg = {'layout': layout, 'batches': position['batches'] * layout['ranks']}
        return position | {'legs': [*position.get('legs', ()), leg], 'batches': 0}

    def in_new_order(self, batches: int) -> Position | None:
        return self.new_pass(0) | {'order': {'step': self.run.resumed_at}} if self._is_endless else None

    def new_pass(self, number: int) -> Position:
        return super().new_pass(number) | {'seconds': 0.0, 'rows': None}

    def next_pass(self, position: Position) -> Position:
        order = {'carried': self._state.carried(with_generators=True)}
        if self._is_endless:  # an epoch that starts the stream again
            order['step'] = position['order'].get('step')
        return super().next_pass(position) | {'order': order, 'last_epoch': position['order'].get('epoch', 0)}

    def after_epoch(self, position: Position, is_exhausted: bool) -> Position:
        has_new_cuts = getattr(self.sampler, 'cuts', None) is not self._cuts  # from a callback
        return super().after_epoch(position, is_exhausted or has_new_cuts)

    def release(self) -> None:
        super().release()
        self._state.set_seeds(self._state.given_seeds)
        self._bookmarks.remove()

    def _sampled(self, position: Position) -> Callable[[], Batches]:
        order = position['order']
        if self._under_way is not None and self._under_way[0] is order:
            self._state.set_seeds(order['seeds'])  # the ranks have agreed on others, as for a new pass
            unloaded, rest = list(self._in_flight), self._under_way[1]
            return lambda: chain(unloaded, rest)

        is_new, self._cuts = 'seeds' not in order, getattr(self.sampler, 'cuts', None)
        if is_new:
            self._choose_order(position)
        self._state.set_seeds(order['seeds'])
        self._state.carry_on(order['carried'])
        self._bookmarks.start_at(order.get('rows'), wraps=self._is_endless)
        self.sampler.set_epoch(order['epoch'])
        if not self._is_endless:
            self._state.turn_off_concurrency()
        if not is_new:
            logging.info(f"Sampling the {position['batches']} batches that this pass has had, without their audio.")
            with nullcontext() if position.get('in_mid_epoch') else self.run.streams.kept():
                replayed = self._replayed(self._after_legs(position), order, position['batches'])

        def start() -> Batches:
            batches = self._positioned(self._recorded(self.sampler, order) if is_new else replayed, position)
            self._under_way = order, batches
            return batches

        return start

    def _choose_order(self, position: Position) -> None:
        order, run = position['order'], self.run
        step, is_in_mid_epoch = order.get('step'), position.get('in_mid_epoch') and 'last_epoch' in position

        def seed(index: int, given: Seed, present: Seed) -> Seed:
            if given == 'trng' and not self._is_endless:
                return mixed_seed(run.true_random_seed, self.shares_order or run.rank, position['pass'], index, step)
            if given == 'trng':
                return present  # each repeat of a source draws its own
            if step is not None:
                return mixed_seed(given if isinstance(given, int) else self._shared_seed(), step)
            if given == 'randomized' and not (self._is_endless or self.shares_order or is_in_mid_epoch):
                return int(resolve_seed(given))
            return given if isinstance(given, int) else present

        order['seeds'] = self._state.seeds(seed)
        order['epoch'] = position['last_epoch'] + 1 if is_in_mid_epoch else self.sampler.epoch
        if 'carried' not in order:
            for generator in transform_generators(self.sampler).values() if step is not None else ():
                generator.seed(mixed_seed(generator.random(), step))  # type: ignore[union-attr,call-arg]
            order['carried'] = self._state.carried(with_generators=True)

    def _shared_seed(self) -> int:
        return self.run.first_ranks_seed if self.shares_order else self.run.seed

    def _after_legs(self, position: Position) -> CutSampler:
        """The sampler, reading only the cuts that the jobs with other layouts left."""
        if 'legs' not in position:
            return self.sampler
        cuts = self.sampler.cuts
        for leg in position['legs']:
            constraint = self.sampler.constraint
            constraint = constraint and dataclasses.replace(constraint, **leg['layout']['constraints'][0])
            settings = leg['layout']['settings'][0] | {'cuts': cuts, 'constraint': constraint}
            cuts = (_Leftovers(shallow_copy(self.sampler, settings), leg['batches']),)
        return shallow_copy(self.sampler, {'cuts': cuts})

    def _positioned(self, batches: Iterator[Any], position: Position) -> Batches:
        seconds = position['seconds']
        for number in count(position['batches'] + 1):
            start = time.monotonic()
            if (batch := next(batches, None)) is None:
                return
            seconds += time.monotonic() - start
            yield batch, position | {'batches': number, 'seconds': seconds, 'rows': self._bookmarks.rows()}


@dataclasses.dataclass
class _Leftovers:
    """The cuts of a sampler's batches, for all ranks, after the first so many."""

    sampler: CutSampler
    skip: int

    def __iter__(self) -> Iterator[Any]:
        iter(self.sampler)
        for number, batch in enumerate(until_exhausted(self.sampler._next_batch)):
            yield from batch if number >= self.skip else ()


def _constraint_settings(constraint: Any) -> dict[str, Any]:
    names = ('max_duration', 'max_cuts', 'quadratic_duration', 'batch_sizes', 'batch_size', 'batch_tokens')
    fields = {field.name for field in dataclasses.fields(constraint)} if dataclasses.is_dataclass(constraint) else ()
    return _plain({name: getattr(constraint, name) for name in names if name in fields})


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    """Config lists become lists, and NumPy's numbers Python's."""
    return dict(
        json.loads(json.dumps(settings, default=lambda one: one.item() if hasattr(one, 'item') else list(one)))
    )
