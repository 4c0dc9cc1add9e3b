# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds and ends a rank's loader workers, through /proc."""

import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

__all__ = ['Process', 'kill_tree', 'look_at', 'open_files', 'read_proc', 'workers_holding', 'workers_of']


_WORKER_NAME = 'pt_data_worker'  # torch gives it to each DataLoader worker


class Process(NamedTuple):
    """One look at a process. The start time tells it from a later one with the same pid."""

    pid: int
    started: int
    name: str
    state: str
    parent: int
    wait_status: int

    def now(self) -> 'Process | None':
        """A new look, or None once it has been reaped."""
        found = look_at(self.pid)
        return found if found and found.started == self.started else None

    def is_alive(self) -> bool:
        """Whether it still is, whatever it was at this look."""
        return (found := self.now()) is not None and found.state not in 'ZX'

    def send(self, number: int) -> None:
        """Signals it, if it is still there."""
        if self.now():
            with suppress(OSError):
                os.kill(self.pid, number)

    def fate(self) -> str:
        """How it ended. That is known only until its parent reaps it."""
        if not (found := self.now()) or found.state != 'Z' or not found.wait_status:
            return "died"
        if (code := os.waitstatus_to_exitcode(found.wait_status)) > 0:
            return f"exited with status {code}"
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def read_proc(path: str) -> str:
    """A file under /proc, or nothing if its process has gone."""
    try:
        with open(f'/proc/{path}', 'rb', buffering=0) as file:
            return file.readall().decode(errors='replace')
    except OSError:
        return ''


def look_at(pid: int) -> Process | None:
    """None if there is no such process."""
    head, _, tail = read_proc(f'{pid}/stat').rpartition(')')
    if len(fields := tail.split()) < 50:
        return None
    return Process(pid, int(fields[19]), head.partition('(')[2], fields[0], int(fields[1]), int(fields[49]))


def open_files(pid: int) -> list[str]:
    """The /proc links of a process's descriptors."""
    with suppress(OSError):
        return [f'/proc/{pid}/fd/{number}' for number in os.listdir(f'/proc/{pid}/fd')]
    return []


def workers_of(pid: int, thread: int) -> Iterator[Process]:
    """Those that a thread has started. Other children, such as a logger's uploader or other ranks, are not ours."""
    for child in _children(pid, thread):
        if child.name == _WORKER_NAME:
            yield child
        elif 'multiprocessing.forkserver' in read_proc(f'{child.pid}/cmdline'):
            yield from workers_of(child.pid, child.pid)


def workers_holding(descriptor: int) -> Iterator[Process]:
    """Those that inherited a file. This finds a forked worker whose parent has died, but looks at every process."""
    wanted = os.fstat(descriptor)
    for process in _all():
        if process.name == _WORKER_NAME:
            with suppress(OSError):
                if os.path.samestat(wanted, os.stat(f'/proc/{process.pid}/fd/{descriptor}')):
                    yield process


def kill_tree(process: Process) -> None:
    """With what it has started, such as a command that streams a shard."""
    children = _children(process.pid, process.pid) if process.now() else []
    process.send(signal.SIGKILL)
    for child in children:
        kill_tree(child)


def _children(pid: int, thread: int) -> list[Process]:
    if not os.path.exists('/proc/thread-self/children'):  # an option of the kernel's build
        return [process for process in _all() if process.parent == pid]
    return list(filter(None, map(look_at, map(int, read_proc(f'{pid}/task/{thread}/children').split()))))


def _all() -> Iterator[Process]:
    return filter(None, map(look_at, map(int, filter(str.isdigit, os.listdir('/proc')))))
