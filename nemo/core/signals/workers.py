# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Keeps forked DataLoader workers alive through a signal that is sent to every process of a job."""

import multiprocessing
import multiprocessing.util
import os
import signal
import threading
import time

__all__ = ['WorkerShield']


class WorkerShield:
    """Has workers that are forked from now on outlive a SIGTERM by ``seconds``, unless their parent sent it.

    A rank whose worker has died can't reach the end of the step that the other ranks are in. Ignoring the signal won't
    do: it is also how torch and multiprocessing end a worker, and they then wait for it.

    Args:
        ignored: A signal that means nothing to a worker, which would inherit the rank's handler for it.
    """

    seconds = 60.0

    def __init__(self, ignored: int | None = None) -> None:
        self._ignored = ignored
        # The hook lasts as long as this object. A worker_init_fn would have to be put into every loader.
        multiprocessing.util.register_after_fork(self, WorkerShield._enter_child)

    def _enter_child(self) -> None:
        target = getattr(multiprocessing.current_process(), '_target', None)
        if hasattr(signal, 'sigtimedwait') and getattr(target, '__name__', None) == '_worker_loop':
            if self._ignored is not None:
                signal.signal(self._ignored, signal.SIG_IGN)
            # torch is about to install its own handler, which only a blocked signal doesn't reach.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            threading.Thread(target=self._wait, args=[os.getppid()], name='nemo-sigterm', daemon=True).start()
            signal.pthread_sigmask(signal.SIG_SETMASK, {*mask, signal.SIGTERM})

    def _wait(self, parent: int) -> None:
        received: signal.struct_siginfo | None = signal.sigwaitinfo([signal.SIGTERM])
        deadline = time.monotonic() + self.seconds
        while received is not None:
            if received.si_pid == parent:
                os._exit(0)  # as torch's handler does
            received = signal.sigtimedwait([signal.SIGTERM], max(0, deadline - time.monotonic()))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        signal.raise_signal(signal.SIGTERM)
