# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Holds back Lightning's handler of SLURM's requeue signal, which saves wherever the signal finds a rank."""

import os
import signal
import threading
import time
from types import FrameType

from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.pytorch import Trainer

from nemo.core.signals.deferred import DeferredSignal
from nemo.utils import logging

__all__ = ['RequeueSignal', 'requeue_signal_of']


def requeue_signal_of(trainer: Trainer) -> int | None:
    """The signal for which Lightning is about to install its handler. A collective: all ranks must call."""
    environment = trainer._accelerator_connector.cluster_environment
    if not (isinstance(environment, SLURMEnvironment) and environment.auto_requeue and environment.requeue_signal):
        return None
    signum = environment.requeue_signal
    # Lightning leaves a handler of the script's own in place, which some ranks may have and others not.
    is_free = signum != signal.SIGTERM and signal.getsignal(signum) in (None, signal.SIG_DFL)
    return signum if trainer.strategy.reduce_boolean_decision(is_free, all=True) else None


class RequeueSignal(DeferredSignal):
    """A deferred signal that goes on to Lightning's handler anyway if it has waited for ``seconds``."""

    seconds = 30.0

    def __init__(self, signum: int) -> None:
        super().__init__(signum)
        self._timer: threading.Timer | None = None
        self._is_overdue = False

    def __call__(self, signum: int, frame: FrameType | None) -> None:
        if os.getpid() != self._pid or self.is_being_served:
            return
        if self._is_overdue:
            logging.warning(f"No batch has ended in the {self.seconds:g} s since the requeue signal. Saving now.")
            return self.pass_on(frame)
        super().__call__(signum, frame)
        if self.is_pending and self._timer is None:
            self._timer = threading.Timer(self.seconds, self._repeat)
            self._timer.daemon = True
            self._timer.start()

    def uninstall(self) -> None:
        """Also stops the clock."""
        self._stop_timer()
        super().uninstall()

    def pass_on(self, frame: FrameType | None = None) -> None:
        """Has Lightning save and requeue the job, which runs on until SLURM ends it."""
        self.is_being_served = True
        self._stop_timer()
        try:
            super().pass_on(frame)
        finally:
            self._allow_worker_errors()
            # From here too, a signal counts as a copy: another rank may have had this one first.
            self._received_at, self.is_pending, self.is_being_served = time.monotonic(), False, False

    def _repeat(self) -> None:
        if self._timer is threading.current_thread() and signal.getsignal(self.signum) is not signal.SIG_DFL:
            self._is_overdue = True
            signal.pthread_kill(threading.main_thread().ident or 0, self.signum)

    def _stop_timer(self) -> None:
        timer, self._timer, self._is_overdue = self._timer, None, False
        if timer is not None:
            timer.cancel()
