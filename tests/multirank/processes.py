# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Watches and ends a tree of processes, through /proc."""

import ctypes
import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_PER_TICK = 1 / os.sysconf('SC_CLK_TCK')


class _Task(NamedTuple):
    id: int
    state: str
    parent: int
    cpu_seconds: float


def _tasks(folder: str) -> Iterator[_Task]:
    """The processes in /proc or the threads in /proc/<pid>/task. Any of them may end while it is being read."""
    with suppress(OSError):
        for name in filter(str.isdigit, os.listdir(folder)):
            with suppress(OSError, IndexError):
                fields = Path(folder, name, 'stat').read_bytes().rpartition(b')')[2].split()
                ticks = int(fields[11]) + int(fields[12])
                yield _Task(int(name), fields[0].decode(), int(fields[1]), ticks * _SECONDS_PER_TICK)


def descendants() -> list[int]:
    """Every process below this one, parents first."""
    processes = list(_tasks('/proc'))
    found = [os.getpid()]
    for pid in found:
        found.extend(process.id for process in processes if process.parent == pid)
    return found[1:]


def adopt_orphans() -> None:
    """Keeps a process among our descendants after its parent has died."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0):
        raise OSError(ctypes.get_errno(), 'prctl(PR_SET_CHILD_SUBREAPER) failed')


def kill_descendants() -> None:
    while pids := descendants():
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for pid in pids:
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)


class IdleClock:
    """Measures for how long none of this process's descendants has done any work.

    A timeout can't tell a deadlock from a loaded machine. The scheduler can: a starved thread is runnable, and a
    deadlocked one is asleep. Threads that only poll, as gloo's do, must not count as work either way.
    """

    # A main thread has no reason to wake in a deadlock, so little is asked of it. Other threads must be busier.
    MAIN_THREAD_CPU_SECONDS = 0.05
    OTHER_THREAD_CPU_SECONDS = 0.3
    MAIN_THREAD_RUNNABLE_POLLS = 3
    OTHER_THREAD_RUNNABLE_POLLS = 10

    def __init__(self) -> None:
        self._restart()

    def _restart(self) -> None:
        self._since = time.monotonic()
        self._first_cpu_seconds: dict[int, float] = {}
        self._runnable_polls: dict[int, int] = {}

    def poll(self) -> float:
        """Seconds since the last sign of work. Call it about ten times a second."""
        threads = [(pid, thread) for pid in descendants() for thread in _tasks(f'/proc/{pid}/task')]
        if any(self._is_working(thread, is_main=thread.id == pid) for pid, thread in threads):
            self._restart()
        return time.monotonic() - self._since

    def _is_working(self, thread: _Task, is_main: bool) -> bool:
        used = thread.cpu_seconds - self._first_cpu_seconds.setdefault(thread.id, thread.cpu_seconds)
        polls = self._runnable_polls.get(thread.id, 0)
        if thread.state in ('R', 'D'):
            polls += 1
        elif not is_main:
            polls = 0  # a poller on a loaded machine is often caught runnable, but not many times in a row
        self._runnable_polls[thread.id] = polls
        if is_main:
            return used >= self.MAIN_THREAD_CPU_SECONDS or polls >= self.MAIN_THREAD_RUNNABLE_POLLS
        return used >= self.OTHER_THREAD_CPU_SECONDS or polls >= self.OTHER_THREAD_RUNNABLE_POLLS
