# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""An epoch loop that goes on from a checkpoint as the job that wrote it would have.

Checkpoints are written inside a step: after the batch, or after the validation that follows it. Lightning resumes as
if between two steps. It repeats a batch, takes one more in a finished epoch, or resumes a validation at its end.
"""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loops.fetchers import _DataFetcher
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from typing_extensions import override

from nemo.utils import logging

__all__ = ['ResumedEpoch', 'install_resumed_epoch', 'is_lost_on_resume']


_STOPPED_EARLY = 'stopped_in_mid_epoch'


class ResumedEpoch(_TrainingEpochLoop):
    """Finishes the step in which the checkpoint was written, and from there runs as in any epoch."""

    validates_again = True  # at the checkpoint's step, if the job that wrote it has done so

    _in_epoch = _in_step = _validated = False  # where the checkpoint was written
    _skips_validation = _is_resumed = _stopped_early = False
    has_no_training_metrics = False  # between resuming and the first batch: no checkpoint holds them
    _made_lenient: tuple[EarlyStopping, ...] = ()

    @override
    def on_save_checkpoint(self) -> dict[str, Any]:
        """Lightning counts an epoch as finished when ``max_steps`` or a callback has stopped the job inside it."""
        return super().on_save_checkpoint() | ({_STOPPED_EARLY: True} if self._stopped_early else {})

    @override
    def on_load_checkpoint(self, state_dict: dict[str, Any]) -> None:
        """Corrects the progress counters, which Lightning has just loaded."""
        super().on_load_checkpoint(state_dict)
        epochs = self.trainer.fit_loop.epoch_progress
        batches: Any = self.batch_progress
        if epochs.current.processed > epochs.current.completed:
            epochs.increment_completed()
        self._in_epoch = epochs.current.ready > epochs.current.completed
        # An exception can have a checkpoint written before the optimizer has seen the batch, which is then repeated.
        self._in_step = self._in_epoch and 0 < batches.current.ready == batches.current.processed
        self._validated = batches.current.completed == batches.current.ready
        if self._in_step and not self._validated:
            batches.increment_completed()
        elif self._in_epoch and batches.current.ready > batches.current.processed:
            batches.total.ready -= 1
            batches.is_last_batch = False
        self._stopped_early = False
        if state_dict.get(_STOPPED_EARLY):
            self._in_epoch = True
            counts: Any
            for counts in (epochs.current, epochs.total):
                counts.processed, counts.completed = counts.processed - 1, counts.completed - 1

    @override
    def reset(self) -> None:
        """Starts a new epoch if the checkpoint was written after the last one's end."""
        self._restore_strictness()
        progress = self.batch_progress
        at_end = progress.is_last_batch or progress.current.ready >= self.trainer.num_training_batches
        if self._restarting and at_end and not self._in_epoch:
            self.restarting = False
        self._is_resumed, self._stopped_early = self.restarting, False
        super().reset()

    @override
    def on_run_start(self, data_fetcher: _DataFetcher) -> None:
        """Runs what was left of the checkpoint's step."""
        super().on_run_start(data_fetcher)
        if not self.restarting:
            return
        validation = self.val_loop.batch_progress.current
        validated = self._validated and 0 < validation.completed == validation.ready
        self.has_no_training_metrics = True
        self.restarting = False  # for the validation loop too, which then starts at its first batch
        if self._in_step:
            self._skips_validation = validated and not self.validates_again and not self._epoch_end_needs_metrics()
            self._be_lenient(self.trainer.early_stopping_callbacks)
            try:
                self.on_advance_end(data_fetcher)
            finally:
                self._skips_validation = False
                self._restore_strictness()

    @override
    def run(self, data_fetcher: _DataFetcher) -> None:
        """Runs the epoch, and prepares its end."""
        super().run(data_fetcher)
        stopping = self.trainer.should_stop and self.trainer.fit_loop._can_stop_early
        self._stopped_early = (
            stopping or self.global_step == self.max_steps
        ) and not self.batch_progress.is_last_batch
        # Or the fit loop would step per-epoch schedulers a second time, in place of those that follow a metric.
        self.trainer.fit_loop._restarting = False
        if self._is_resumed:
            self._be_lenient(self._stoppers())

    @override
    def advance(self, data_fetcher: _DataFetcher) -> None:
        """Clears the validation's progress, so that a checkpoint shows whether its own step has been validated."""
        self.val_loop.batch_progress.reset_on_run()
        super().advance(data_fetcher)
        self.has_no_training_metrics = False

    @override
    def teardown(self) -> None:
        """Makes the early-stopping callbacks strict again."""
        self._restore_strictness()
        super().teardown()

    @override
    def update_lr_schedulers(self, interval: str, update_plateau_schedulers: bool) -> None:
        """Passes over schedulers whose metric the resumed job hasn't logged yet."""
        if update_plateau_schedulers and self._is_resumed and (missing := self._missing_for_schedulers(interval)):
            if interval == 'epoch':
                logging.warning(f"The resumed epoch has no {missing[0]}, so the learning rate doesn't follow it.")
            return
        super().update_lr_schedulers(interval, update_plateau_schedulers)

    @override
    def _should_check_val_fx(self, data_fetcher: _DataFetcher) -> bool:
        return not self._skips_validation and super()._should_check_val_fx(data_fetcher)

    def _epoch_end_needs_metrics(self) -> bool:
        needed = self._is_training_done and bool(self._stoppers() or self._missing_for_schedulers('epoch'))
        if needed:
            logging.info("Validating again, as early stopping or the learning rate follows a metric of this epoch.")
        return needed

    def _missing_for_schedulers(self, interval: str) -> list[str | None]:
        configs = [one for one in self.trainer.lr_scheduler_configs if one.reduce_on_plateau]
        metrics = self.trainer.callback_metrics
        return [one.monitor for one in configs if one.interval == interval and one.monitor not in metrics]

    def _stoppers(self) -> list[EarlyStopping]:
        return [one for one in self.trainer.early_stopping_callbacks if one._check_on_train_epoch_end]

    def _be_lenient(self, stoppers: list[EarlyStopping]) -> None:
        metrics = self.trainer.callback_metrics
        self._made_lenient = tuple(one for one in stoppers if one.strict and one.monitor not in metrics)
        for stopper in self._made_lenient:
            stopper.strict = False

    def _restore_strictness(self) -> None:
        for stopper in self._made_lenient:
            stopper.strict = True
        self._made_lenient = ()


def is_lost_on_resume(trainer: Trainer, monitor: str | None, metrics: dict[str, Any]) -> bool:
    """Whether a metric is missing only because the resumed job hasn't trained yet. Warns if so."""
    if monitor is None or monitor in metrics:
        return False
    is_lost = bool(getattr(trainer.fit_loop.epoch_loop, 'has_no_training_metrics', False))
    if is_lost:
        logging.warning(f"The resumed job has no {monitor} yet, so step {trainer.global_step} can't enter the top k.")
    return is_lost


def install_resumed_epoch(trainer: Trainer) -> None:
    """Replaces Lightning's own epoch loop, and leaves any other."""
    if type(trainer.fit_loop.epoch_loop) is _TrainingEpochLoop:
        trainer.fit_loop.epoch_loop = ResumedEpoch(trainer, trainer.min_steps, trainer.max_steps)
