# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Has all ranks act on a scheduler's signal together, between two batches."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher
from lightning.pytorch.utilities.exceptions import SIGTERMException

from nemo.core.signals.deferred import DeferredSignal
from nemo.core.signals.rendezvous import Rendezvous
from nemo.core.signals.requeue import RequeueSignal, requeue_signal_of
from nemo.core.signals.workers import WorkerShield
from nemo.utils import logging
from nemo.utils.callbacks import NeMoModelCheckpoint, PreemptionCallback

__all__ = ['SignalCallback']


class SignalCallback(PreemptionCallback):  # type: ignore[misc]
    """Saves the ``-last`` checkpoint and ends all ranks when any of them gets SIGTERM, on any device.

    SLURM's requeue signal is served at the same points, by Lightning's own handler.

    After a training batch the ranks agree in one all-reduce. They may have different numbers of validation batches, so
    there a rank that has a signal calls the others to a ``Rendezvous`` first.
    """

    rendezvous_seconds = 3.0  # the wait for the other ranks, beyond the time of two batches
    _signals: list[DeferredSignal]  # SIGTERM's is the first
    _rendezvous: Rendezvous | None
    _shield: WorkerShield | None

    def __init__(self, checkpoint_callback: NeMoModelCheckpoint, sig: int | None = None) -> None:
        super().__init__(checkpoint_callback, sig)
        self._reset()

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes no part in the run."""
        return vars(self) | {'preemption_enabled': False, '_signals': [], '_rendezvous': None, '_shield': None}

    @property
    def interrupted(self) -> bool:
        """Whether any rank has had SIGTERM. A collective: all ranks must call."""
        return self.preemption_enabled and self._signals[0] in self._agree()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Prepares the run. Lightning installs its own handlers after this hook."""
        self._reset()
        in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        if trainer.world_size > 1 and not in_group:
            logging.info("Signals are left to Lightning, as these ranks have no torch.distributed process group.")
            return
        self.preemption_enabled, self.released = True, False
        self._device = trainer.strategy.root_device if trainer.world_size > 1 else None
        self._name = trainer.strategy.broadcast(f'nemo/signals/{uuid.uuid4().hex}')
        # Lightning's handler ends a rank by itself, and the script's may too, which would strand the other ranks.
        self._signals = [DeferredSignal(self.sig, passes_on=not in_group)]
        requeue = requeue_signal_of(trainer)
        if requeue is not None:
            self._signals.append(RequeueSignal(requeue))
        self._shield = WorkerShield(ignored=requeue)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Installs the handlers, and takes over a SIGTERM that Lightning's has had."""
        if not self.preemption_enabled:
            return
        self._first_batch = _processed_batches(trainer)
        for one in self._signals:
            one.install()
        if trainer.received_sigterm:
            self._signals[0].is_pending = True
            trainer._signal_connector.received_sigterm = self._signals[0].passes_on

    on_sanity_check_start = on_train_start

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        """Notes the batch whose update begins."""
        self._updating_at = _processed_batches(trainer)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Acts on any rank's signal."""
        if not self.preemption_enabled:
            return
        pending = self._agree()
        self._requeue(trainer, pending)
        if self._signals[0] in pending:
            from nemo.utils.exp_manager import _flush_in_flight_batch_progress  # which imports this module

            self._signals[0].is_being_served = True
            _flush_in_flight_batch_progress(trainer)
            # The checkpoint callback's turn would come after the exit, and a save may be due at this step.
            self.checkpoint_callback.on_train_batch_end(trainer, pl_module, outputs, batch, batch_idx)
            self._save(trainer)
            self._exit(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Starts to listen for the other ranks' calls."""
        if self.preemption_enabled:
            self._is_validating, self._batch_ended_at, self._longest_batch = True, time.monotonic(), 0.0
            self._rendezvous = self._new_rendezvous(trainer, 'validation')

    def on_validation_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        """Acts on any rank's signal, if all ranks can be halted."""
        if not (self.preemption_enabled and self._is_validating):
            return
        self._longest_batch = max(self._longest_batch, time.monotonic() - self._batch_ended_at)
        has_met = self._meet(self._rendezvous, self.rendezvous_seconds + 2 * self._longest_batch)
        self._batch_ended_at = time.monotonic()
        if has_met:
            if self._serve(trainer):
                self._exit(trainer)
            self._rendezvous, self._batch_ended_at = self._new_rendezvous(trainer, 'validation'), time.monotonic()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Notes that EMA has put the trained weights back."""
        self._is_validating, self._rendezvous = False, None

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Serves a requeue signal that came after the last batch."""
        if self.preemption_enabled and len(self._signals) > 1:
            self._requeue(trainer, self._agree())

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Exits on a SIGTERM that came as training ended, now that the final save and export are done."""
        if self.interrupted:
            self._signals[0].is_being_served = True
            self._exit(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        """Serves a signal that is still pending, if all ranks are leaving from the same batch."""
        try:
            if self.preemption_enabled and self._has_signal() and not any(s.is_being_served for s in self._signals):
                self._serve_while_leaving(trainer)
        except Exception as error:  # the first exception is the one to report, and other callbacks must hear of it
            logging.error(f"The job had a signal, but could not save as it ended: {error!r}")
        finally:
            self.release()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Serves a requeue signal that came in the final save, or in that of ``max_time_per_run``."""
        if stage == 'fit':
            if self.preemption_enabled and len(self._signals) > 1:
                self._requeue(trainer, self._agree(), is_saved=True)
            self.release()

    def release(self) -> bool:
        """Puts the earlier handlers back. False if that has been done."""
        was_enabled, self.preemption_enabled, self.released = self.preemption_enabled, False, True
        self._rendezvous = self._shield = None
        for one in self._signals:
            one.uninstall()
        return was_enabled

    def _reset(self) -> None:
        self.preemption_enabled = self._is_validating = False
        self._signals = []
        self._rendezvous = None
        self._shield = None
        self._first_batch, self._updating_at, self._requeues = 0, -1, 0

    def _has_signal(self) -> bool:
        return any(one.is_pending for one in self._signals)

    def _agree(self) -> list[DeferredSignal]:
        """The signals that any rank has had. A collective: all ranks must call."""
        flags = [int(one.is_pending) for one in self._signals]
        if self._device is not None:
            shared = torch.tensor(flags, dtype=torch.int32, device=self._device)
            torch.distributed.all_reduce(shared)
            flags = shared.tolist()
        return [one for one, flag in zip(self._signals, flags, strict=True) if flag]

    def _new_rendezvous(self, trainer: Trainer, purpose: str) -> Rendezvous | None:
        name = f'{self._name}/{purpose}/{trainer.sanity_checking}/{_processed_batches(trainer)}/{self._requeues}'
        return Rendezvous(name, trainer.world_size) if trainer.world_size > 1 else None

    def _meet(self, rendezvous: Rendezvous | None, seconds: float) -> bool:
        """Whether a rank has a signal, and all ranks are now here."""
        if rendezvous is None:
            return self._has_signal()
        return (self._has_signal() or rendezvous.is_called()) and rendezvous.attend(seconds)

    def _serve(self, trainer: Trainer) -> bool:
        """Saves for the signals that any rank has had, and says whether to exit. A collective: all ranks must call."""
        pending = self._agree()
        self._requeue(trainer, pending)
        if self._signals[0] not in pending:
            return False
        self._signals[0].is_being_served = True
        self._save(trainer)
        return True

    def _serve_while_leaving(self, trainer: Trainer) -> None:
        if self._updating_at == _processed_batches(trainer):
            logging.warning("The job had a signal, but ends inside an optimizer step. No checkpoint is saved.")
        elif not self._meet(self._new_rendezvous(trainer, 'exception'), self.rendezvous_seconds):
            logging.warning("This rank had a signal, but ends without the others. No checkpoint is saved.")
        else:
            validation = trainer.fit_loop.epoch_loop.val_loop.batch_progress
            if self._is_validating and validation.current.ready == validation.current.completed:
                validation.increment_ready()  # or the checkpoint would show a finished validation
            self._serve(trainer)

    def _requeue(self, trainer: Trainer, pending: list[DeferredSignal], is_saved: bool = False) -> None:
        if not pending or not isinstance(requeue := pending[-1], RequeueSignal):
            return
        requeue.is_being_served, self._requeues = True, self._requeues + 1
        callback = self.checkpoint_callback
        with self._trained_weights(trainer):
            # EMA resumes only from a pair of files, and Lightning writes one.
            if callback._ema_callback(trainer) and not (is_saved or self._is_saved(trainer)):
                step = callback._last_global_step_saved
                callback._save_last_checkpoint(trainer, callback._monitor_candidates(trainer))
                callback._last_global_step_saved = step  # or this step could no longer enter the top k
            requeue.pass_on()

    def _save(self, trainer: Trainer) -> None:
        callback = self.checkpoint_callback
        if not callback.save_last:
            logging.warning("Exiting on SIGTERM without a checkpoint, as checkpoint_callback_params.save_last is off.")
        elif self._is_saved(trainer):
            logging.info(f"Exiting on SIGTERM at step {trainer.global_step}, with nothing new to save.")
        else:
            logging.info(f"Saving step {trainer.global_step} and exiting, on SIGTERM.")
            with self._trained_weights(trainer):
                callback._save_last_checkpoint(trainer, callback._monitor_candidates(trainer))

    def _is_saved(self, trainer: Trainer) -> bool:
        callback = self.checkpoint_callback
        return _processed_batches(trainer) == self._first_batch or (
            callback._last_global_step_saved == trainer.global_step
            and callback._last_checkpoint_saved == callback.last_model_path != ''
        )

    @contextmanager
    def _trained_weights(self, trainer: Trainer) -> Iterator[None]:
        """In a validation, the model may hold EMA's averages."""
        ema = self.checkpoint_callback._ema_callback(trainer)
        swapped = ema is not None and self._is_validating and ema._should_validate_ema_weights(trainer)
        if swapped:
            ema.swap_model_weights(trainer)
        try:
            yield
        finally:
            if swapped:
                ema.swap_model_weights(trainer)

    def _exit(self, trainer: Trainer) -> None:
        trainer.strategy.barrier()  # a launcher may kill the other ranks once one has exited
        trainer._signal_connector.received_sigterm = True  # which also keeps Lightning from signalling its ranks
        stop = self._signals[0]
        if stop.is_pending and not stop.passes_on:
            stop.pass_on()
        # The parent of spawned ranks would wait for ever for the result of ranks that exit with 0.
        is_spawned = isinstance(trainer.strategy.launcher, _MultiProcessingLauncher)
        raise SIGTERMException(128 + self.sig if is_spawned else 0)


def _processed_batches(trainer: Trainer) -> int:
    return int(trainer.fit_loop.epoch_loop.batch_progress.total.state_dict()['processed'])
