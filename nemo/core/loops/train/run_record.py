# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What a checkpoint needs of one rank, kept up to date through a fit: its random streams and its place in the data."""

import os
import secrets
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature

from nemo.core.checkpoints.rank_zero import from_rank_zero
from nemo.core.loops.collectives import ranks_can_work_alone
from nemo.core.loops.install import mixed_in
from nemo.core.loops.positions.reader import Position, Run
from nemo.core.loops.positions.resumption import description_of
from nemo.core.loops.positions.tracker import ThroughTracker, Tracker, reader_for
from nemo.core.loops.rank_states import RankState, RankStates
from nemo.core.utils.epoch_length import user_set_no_limit
from nemo.core.utils.random_streams import RandomStreams, StreamStates, generators_in, mixed_seed

__all__ = ['RunRecord', 'users_seed']


_MOST_VALIDATIONS_IN_AN_ACCUMULATION = 2  # whose draws are kept. Each adds up to 10 KB


def users_seed() -> str | None:
    """The number that ``seed_everything`` was given."""
    return os.environ.get('PL_GLOBAL_SEED')


def _lightning_fetches(trainer: Trainer) -> bool:
    """Whether it is known which batch a step gets. The user's own loop or training step may fetch it."""
    is_known_loop = type(trainer.fit_loop.epoch_loop).advance.__module__.startswith('nemo.')
    return is_known_loop and not is_param_in_hook_signature(
        trainer.lightning_module.training_step, 'dataloader_iter', explicit=True
    )


@dataclass(frozen=True)
class _Mark:
    """The point just before a step fetches its batch."""

    batches: int  # that the epoch has had
    streams: StreamStates
    position: Position | None
    draws_ahead: list[StreamStates]
    before_last_batch: Position | None = None


class RunRecord:
    """A checkpoint has no gradients, so inside an accumulation it has the place where that began."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        seed = mixed_seed(RandomStreams().states()['torch'])  # takes no draw from a run that the user has seeded
        self.run = Run(trainer.global_rank, trainer.world_size, RandomStreams(), seed, seed, secrets.randbits(62))
        self.entry = RankStates(trainer, self._describe)
        self.tracker: Tracker | None = None
        self._description: dict[str, Any] | None = None
        self._following, self._mixed_in = ExitStack(), ExitStack()
        self._marks: list[_Mark] = []  # the accumulation's first step, and each that came after a validation
        self._step: _Mark | None = None
        self._streams_of_step: StreamStates | None = None  # if the live ones are not those to go on from
        self._streams_after_validation: StreamStates | None = None
        self.is_after_validation = False
        self._step_is_over = True

    def follow(self, loaders: CombinedLoader, anew: bool = False) -> None:
        """Has Lightning read new loaders through a tracker, if they are of a known kind."""
        trainer, run, earlier = self._trainer, self.run, self.tracker
        self._mixed_in.close()
        loader = loaders.flattened[0]
        owners = [('loader', loader), *((name, getattr(loader, name, None)) for name in ('sampler', 'batch_sampler'))]
        private = generators_in([*owners, *trainer.lightning_module.named_modules(prefix='model')])
        run.streams = RandomStreams(private, trainer.strategy.root_device)
        run.limits_epochs = not user_set_no_limit(trainer)
        if anew or earlier is None or [earlier.reader.loader] != loaders.flattened:
            self._following.close()
            reader = reader_for(loaders.flattened, run) if _lightning_fetches(trainer) else None
            self.tracker = None
            if reader is not None:
                self.tracker = Tracker(reader, 0 if earlier is None else earlier.taken['pass'] + 1)
                self._description = description_of(reader)
                self._following.callback(reader.release)
            if reader is not None and reader.shares_order:
                own = run.first_ranks_seed, run.true_random_seed
                run.first_ranks_seed, run.true_random_seed = from_rank_zero(trainer, own)
        if self.tracker is not None:
            vars(loaders)['tracker'] = self.tracker
            self._mixed_in.callback(vars(loaders).pop, 'tracker')
            self._mixed_in.enter_context(mixed_in(loaders, ThroughTracker))

    def close(self) -> None:
        """Lets go of the loader. A later save has the state as it is now."""
        self.entry.freeze()
        self._mixed_in.close()
        self._following.close()
        self.tracker = None

    def before_step(self) -> None:
        """Marks the point to go back to, if a checkpoint is saved before the optimizer has seen this batch."""
        batches = self._trainer.fit_loop.epoch_loop.batch_progress.current.ready
        self._step, self.entry.unused = self._mark(batches, self.run.streams.states()), None
        if not self._marks or batches % self._trainer.accumulate_grad_batches == 0:
            self._marks = [self._step]
        elif self.is_after_validation and len(self._marks) <= _MOST_VALIDATIONS_IN_AN_ACCUMULATION:
            self._marks.append(self._step)
        self._streams_of_step, self.is_after_validation, self._step_is_over = None, False, False

    def take(self, index: int) -> None:
        """Notes the batch that a step has got."""
        if self.tracker is not None and not self.tracker.take(index):
            # Which batch an idle step repeats depends on where the job started, and so would what it draws.
            self._streams_of_step = self.run.streams.states()

    def after_step(self) -> None:
        """Undoes the draws of an idle step."""
        self.run.streams.restore(self._streams_of_step or {})
        self._streams_of_step = self._step = None

    def before_validation(self, streams_after: StreamStates | None) -> None:
        """A validation that is interrupted runs again, from the present streams.

        Args:
            streams_after: If an earlier job has run this validation already, the streams that it left.
        """
        self._streams_after_validation = streams_after
        self._streams_of_step, self.is_after_validation, self._step_is_over = self.run.streams.states(), True, False

    def after_validation(self) -> None:
        """Notes the end of a step, with its validation if it had one."""
        self.run.streams.restore(self._streams_after_validation or {})
        self._streams_of_step, self._streams_after_validation, self._step_is_over = None, None, True

    def _mark(self, batches: int, streams: StreamStates) -> _Mark:
        if self.tracker is None:
            return _Mark(batches, streams, None, [])
        tracker = self.tracker
        return _Mark(batches, streams, tracker.taken, tracker.draws_ahead(), tracker.before_last_batch())

    def _describe(self) -> tuple[str, RankState]:
        trainer, run = self._trainer, self.run
        loop = trainer.fit_loop.epoch_loop
        progress: Any = loop.batch_progress
        batches = progress.current.processed
        is_validated = self._step_is_over or trainer.lightning_module._current_fx_name == 'on_validation_end'
        if self._step is not None and self._step.batches == batches:
            now, is_validated, epoch_is_over = self._step, True, False
        else:
            is_repeat = self._streams_after_validation is not None
            streams = self._streams_after_validation if is_validated or is_repeat else self._streams_of_step
            now, is_validated = self._mark(batches, streams or run.streams.states()), is_validated or is_repeat
            epoch_is_over = progress.is_last_batch
        has_gradients = (
            batches % trainer.accumulate_grad_batches and not epoch_is_over and ranks_can_work_alone(trainer)
        )
        marks = [mark for mark in self._marks if has_gradients and mark.batches < batches]
        start = marks[0] if marks else now
        validation_loaders = getattr(loop.val_loop._combined_loader, 'flattened', ())
        state = {
            'seeds': [run.seed, run.first_ranks_seed, run.true_random_seed],
            'users_seed': users_seed(),
            'streams': now.streams,
            'is_validated': is_validated,
            'in_validation': self.is_after_validation and not is_validated,
            'has_validation_workers': any(getattr(one, '_iterator', None) is not None for one in validation_loaders),
            'epoch_is_over': bool(epoch_is_over),
            'accumulation': trainer.accumulate_grad_batches,
            'batches_pending': batches - start.batches,
            'streams_of_pending': [[mark.batches - start.batches, mark.streams] for mark in marks],
        }
        if self.tracker is not None:
            position = self.tracker.next_epoch() if epoch_is_over else start.position
            state |= {'loader': self._description, 'position': position, 'draws_ahead': start.draws_ahead}
            state['before_last_batch'] = None if epoch_is_over or run.world_size == 1 else start.before_last_batch
        return f'{progress.total.processed}/{is_validated}', state
