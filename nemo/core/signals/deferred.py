# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Notes a signal, so that the job can act on it where its state is consistent."""

import os
import signal
import threading
import time
from math import inf
from types import FrameType
from typing import Any

__all__ = ['REPEAT_SECONDS', 'DeferredSignal']


# A scheduler signals every process, and a launcher passes the signal on. Copies this close together count as one.
REPEAT_SECONDS = 5.0


class DeferredSignal:
    """A signal handler that stands in front of another. A signal that is repeated before it is served goes on to that.

    Args:
        passes_on: Whether the other handler gets the first signal too, at once.
    """

    def __init__(self, signum: int, passes_on: bool = False) -> None:
        self.signum, self.passes_on = signum, passes_on
        self.is_pending = self.is_being_served = False
        self._previous: Any = None
        self._on_child_exit: Any = None
        self._received_at, self._pid = -inf, os.getpid()

    def __call__(self, signum: int, frame: FrameType | None) -> None:
        if os.getpid() != self._pid:  # a forked process has inherited the handler
            return self.pass_on(frame) if self.passes_on else None
        is_copy = time.monotonic() - self._received_at < REPEAT_SECONDS
        if self.is_being_served or is_copy:
            return
        is_repeat, self.is_pending, self._received_at = self.is_pending, True, time.monotonic()
        self._hold_worker_errors()
        if is_repeat or self.passes_on:
            self.pass_on(frame)

    def install(self) -> None:
        """Takes the place of the present handler. Python allows that only in the main thread."""
        if threading.current_thread() is threading.main_thread() and signal.getsignal(self.signum) is not self:
            self._previous = signal.signal(self.signum, self)

    def uninstall(self) -> None:
        """Puts the other handler back, unless a third has been installed since."""
        self._allow_worker_errors()
        is_installed = signal.getsignal(self.signum) is self
        if is_installed:
            signal.signal(self.signum, signal.SIG_DFL if self._previous is None else self._previous)

    def pass_on(self, frame: FrameType | None = None) -> None:
        """Calls the other handler."""
        if callable(self._previous):
            self._previous(self.signum, frame)

    def _hold_worker_errors(self) -> None:
        """If the signal kills a worker, torch's SIGCHLD handler raises at any line. Now only its loader will."""
        handler = signal.getsignal(signal.SIGCHLD) if hasattr(signal, 'SIGCHLD') else None
        if callable(handler) and handler is not _ignore:
            self._on_child_exit = signal.signal(signal.SIGCHLD, _ignore)

    def _allow_worker_errors(self) -> None:
        if self._on_child_exit is not None and signal.getsignal(signal.SIGCHLD) is _ignore:
            signal.signal(signal.SIGCHLD, self._on_child_exit)
        self._on_child_exit = None


def _ignore(signum: int, frame: FrameType | None) -> None:
    pass
