# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Makes an interrupted run the same run: each rank goes on with its random streams and its place in the data."""

import warnings
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loops.fetchers import _DataFetcher, _PrefetchDataFetcher
from lightning.pytorch.loops.fit_loop import _FitLoop
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from typing_extensions import override

from nemo.core.loops.positions.resumption import Resumption, resumption
from nemo.core.loops.positions.tracker import Tracker
from nemo.core.loops.rank_states import RankState, SavedStates
from nemo.core.loops.train.run_record import RunRecord, users_seed
from nemo.core.utils.random_streams import StreamStates, mixed_seed, reseed
from nemo.utils import logging

__all__ = ['NoteTakenBatches', 'RecordedFit', 'SameRun']


_ENTRY = 'rank_states'  # the epoch loop's attribute, and so the end of the checkpoint's key


class RecordedFit(_FitLoop):
    """Keeps a ``RunRecord`` for the length of a fit."""

    @override
    def run(self) -> None:
        loop: Any = self.epoch_loop
        try:
            super().run()
        finally:
            record, loop.record, loop.saved = getattr(loop, 'record', None), None, None
            if record is not None:
                record.close()

    @override
    def _load_combined_loader_states(self) -> None:
        """Lightning calls this between preparing the loaders and starting them."""
        super()._load_combined_loader_states()
        loop = self.epoch_loop
        if isinstance(loop, SameRun) and self._combined_loader is not None:
            loop.record = loop.record or RunRecord(self.trainer)
            loop.record.follow(self._combined_loader)
            setattr(loop, _ENTRY, loop.record.entry)
            if loop.saved is not None:
                loop.record.entry.unused = loop.saved
                if loop.record.tracker is not None:
                    loop.record.tracker.is_paused = True

    @override
    def on_run_start(self) -> None:
        super().on_run_start()
        if isinstance(self.epoch_loop, SameRun):
            self.epoch_loop.prepare_to_resume()


class SameRun(_TrainingEpochLoop):
    """An epoch loop, inside ``ResumedEpoch``, that brings a resumed job back to the point of its checkpoint."""

    record: RunRecord | None = None
    saved: SavedStates | None = None  # from loading a checkpoint until training starts
    is_at_position = is_at_exact_position = False  # whether the loader has started where this epoch was interrupted
    _is_resuming = False
    _state: RankState
    _in_step: bool  # this and the next are ResumedEpoch's
    _validated: bool
    _resumption = Resumption(None)
    _streams_after_validation: StreamStates | None = None

    @override
    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str) -> None:
        super()._load_from_state_dict(state_dict, prefix)
        self.saved = SavedStates(state_dict.get(prefix + _ENTRY)) if self.batch_progress.total.ready else None

    def prepare_to_resume(self) -> None:
        """Takes over the saved seeds and streams, and finds out where the loader is to start."""
        trainer, record, saved, self.saved = self.trainer, self.record, self.saved, None
        self._is_resuming, self._resumption = record is not None and saved is not None, Resumption(None)
        if record is None or saved is None:
            return
        if record.tracker is not None and not record.tracker.is_paused:  # estimated_stepping_batches has started it
            record.follow(trainer.fit_loop._combined_loader, anew=True)
        self._take_over_streams(record, saved)
        if self._state.get('has_validation_workers') and trainer.enable_validation:
            _spare_draws_for_validation_workers(trainer)
        if (tracker := record.tracker) is not None:
            is_in_epoch = not self._state['epoch_is_over']
            so_far = self.batch_progress.current.completed if is_in_epoch else 0
            self._resumption = resumption(tracker.reader, saved, trainer, so_far)
            position = self._resumption.position or tracker.reader.new_pass(0)
            repeats_draws = self._resumption.is_exact and is_in_epoch and self._state['is_own']
            tracker.start_at(position | {'in_mid_epoch': is_in_epoch}, self._state['draws_ahead'] * repeats_draws)
        record.run.streams.restore(self._state['streams'])

    @override
    def reset(self) -> None:
        with warnings.catch_warnings():
            if self._is_resuming and self._resumption.position is not None:
                warnings.filterwarnings('ignore', "You're resuming from a checkpoint that ended before the epoch")
            super().reset()

    @override
    def on_run_start(self, data_fetcher: _DataFetcher) -> None:
        record, is_resuming, self._is_resuming = self.record, self._is_resuming, False
        self.is_at_position = self.is_at_exact_position = False
        if record is None or not is_resuming:
            return super().on_run_start(data_fetcher)
        state, tracker, pending, last_batch = self._state, record.tracker, 0, None
        if not self.restarting:
            if tracker is not None and not state['epoch_is_over']:  # Lightning counts an epoch that was stopped
                tracker.start_at(tracker.reader.after_epoch(tracker.taken, is_exhausted=False), [])
            return super().on_run_start(data_fetcher)

        if tracker is not None and not state['epoch_is_over']:
            self.is_at_position = self._resumption.position is not None
            self.is_at_exact_position = self._resumption.is_exact
            pending = state['batches_pending'] if self.is_at_exact_position else 0
            self._move_progress(record, pending)
            last_batch = self._start_loader(tracker, data_fetcher)
        super().on_run_start(data_fetcher)
        if (batches := getattr(self, '_batches', None)) is not None:
            batches.resume_with(last_batch)
        if pending:
            self._accumulate_again(record, data_fetcher, pending)
        record.run.streams.restore(state['streams'])
        record.entry.unused = None
        self._streams_after_validation = state['streams'] if state['is_validated'] and self._in_step else None
        self._validated &= not state['in_validation']

    @override
    def advance(self, data_fetcher: _DataFetcher) -> None:
        if self.record is None:
            return super().advance(data_fetcher)
        self.record.before_step()
        super().advance(data_fetcher)
        self.record.after_step()

    @override
    def on_advance_end(self, data_fetcher: _DataFetcher) -> None:
        if self.record is None:
            return super().on_advance_end(data_fetcher)
        streams, self._streams_after_validation = self._streams_after_validation, None
        if self._should_check_val_fx(data_fetcher):
            self.record.before_validation(streams)
        super().on_advance_end(data_fetcher)
        self.record.after_validation()

    def _take_over_streams(self, record: RunRecord, saved: SavedStates) -> None:
        """Sets ``_state`` to this rank's, with streams that no job has had if it has none."""
        run = record.run
        run.resumed_at = self.global_step
        own = saved.of(run.rank)
        is_over = self.batch_progress.is_last_batch
        self._state = {'epoch_is_over': is_over, 'is_validated': False, 'in_validation': False, 'draws_ahead': []}
        self._state |= (own or saved.of(0) or {}) | {'is_own': own is not None}
        if users_seed() is not None and saved.world_size and self._state['users_seed'] != users_seed():
            logging.info("This job has another seed than the checkpoint's, so it draws random numbers of its own.")
            self._state |= {'is_own': False, 'streams_of_pending': [], 'streams': run.streams.states()}
            return
        if saved.world_size:
            run.seed, run.first_ranks_seed, run.true_random_seed = self._state['seeds']
        else:
            logging.warning(
                "The checkpoint has no record of its job's random streams and place in the data. This job draws a new "
                "order, so an interrupted epoch may repeat and miss some utterances."
            )
            run.seed, run.first_ranks_seed = (
                mixed_seed(one, run.resumed_at) for one in (run.seed, run.first_ranks_seed)
            )
        if own is None:
            reseed(mixed_seed(run.seed, run.resumed_at, run.rank))
            self._state |= {'streams_of_pending': [], 'streams': run.streams.states()}

    def _move_progress(self, record: RunRecord, pending: int) -> None:
        """Counts back to the accumulation's start, or to where the batches that are left end the epoch on time."""
        tracker: Any = record.tracker
        progress, planned = self.batch_progress, self.trainer.num_training_batches
        for counts in (progress.current, progress.total):
            for name in vars(counts):
                vars(counts)[name] -= pending
        left = tracker.reader.batches_left(tracker.taken)
        if left is not None and not pending:
            is_cut_short = planned < len(tracker)
            batches = max(planned - left, min(progress.current.ready, planned - 1) if is_cut_short else 0)
            vars(progress.current).update(dict.fromkeys(vars(progress.current), batches))

    def _start_loader(self, tracker: Tracker, data_fetcher: _DataFetcher) -> Any:
        """On a rank that had run out of data, gives its last batch, for the idle steps."""
        before = self._state.get('before_last_batch') if self.is_at_exact_position else None
        if before is not None:
            tracker.start_at(before | {'in_mid_epoch': True}, [])
        iter(data_fetcher)
        if before is None or (last_batch := next(data_fetcher, None)) is None:
            return None
        tracker.take(last_batch[1])
        data_fetcher.fetched -= 1
        return last_batch

    def _accumulate_again(self, record: RunRecord, data_fetcher: _DataFetcher, pending: int) -> None:
        """Rebuilds the gradients that the checkpoint lacks. Callbacks and buffers have had these batches."""
        trainer, streams = self.trainer, dict(self._state['streams_of_pending'])
        model, callbacks = trainer.lightning_module, trainer.callbacks
        saved_names = model.state_dict().keys()
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers() if name in saved_names}
        logging.info(f"Computing the gradients of {pending} batches again, which a checkpoint doesn't hold.")
        trainer.callbacks, self.restarting = [], False
        try:
            for number in range(pending):
                record.run.streams.restore(streams.get(number, {}))
                record.is_after_validation = number in streams
                SameRun.advance(self, data_fetcher)
        finally:
            trainer.callbacks, self.restarting = callbacks, True
        record.is_after_validation = self._state['is_validated']
        for name, buffer in model.named_buffers():
            if name in buffers and buffers[name].shape == buffer.shape:
                buffer.detach().copy_(buffers[name])


class NoteTakenBatches(_TrainingEpochLoop):
    """The innermost epoch loop, which sees the batch that a step really gets."""

    @override
    def advance(self, data_fetcher: _DataFetcher) -> None:
        record: RunRecord | None = getattr(self, 'record', None)
        is_tracked = record is not None and record.tracker is not None
        super().advance(_Noting(data_fetcher, record) if is_tracked else data_fetcher)  # type: ignore[arg-type]


class _Noting:
    def __init__(self, fetcher: _PrefetchDataFetcher, record: RunRecord) -> None:
        self._fetcher, self._record = fetcher, record

    @property
    def done(self) -> bool:
        return self._fetcher.done

    def __next__(self) -> tuple[Any, int, int]:
        fetched = next(self._fetcher)
        self._record.take(fetched[1])
        return fetched


def _spare_draws_for_validation_workers(trainer: Trainer) -> None:
    """Persistent workers draw their seed when they first start, which the uninterrupted run has behind it."""
    loop = trainer.fit_loop.epoch_loop.val_loop
    trainer.validating = True
    loop.setup_data()
    trainer.training = True
    for loader in getattr(loop._combined_loader, 'flattened', ()):
        if getattr(loader, 'persistent_workers', False) and loader.generator is None:
            loader.generator = torch.Generator().manual_seed(mixed_seed(trainer.global_step, trainer.global_rank))
