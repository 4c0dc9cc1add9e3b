# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Has one process of a node make some shared bytes, and the others find them.

Data sets are built before there is a process group, so this uses none. Nor does it leave a file: the lock is a socket
with an abstract name, which the kernel drops with its holder, and the bytes are found in ``/proc``.
"""

import errno
import os
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from nemo.core.shared_memory.buffers import SealedBytes, SharedBytes
from nemo.utils import logging, logging_mode

__all__ = ['once_per_node']


_LONGEST_WAIT = 600
_LONGEST_STANDSTILL = 3  # the holder may be a stopped process of another job
_MOST_REFUSALS = 20


def once_per_node(
    name: str, make: Callable[[], SharedBytes], is_current: Callable[[SharedBytes], bool]
) -> SharedBytes:
    """The bytes that a process of this user holds under the name, if they are current, or else new ones."""
    if sys.platform != 'linux':
        return make()
    with _turn(f'\0{name}-{os.geteuid()}') as has_waited:
        if not (held := _held(name)):
            made = make()
            if has_waited and isinstance(made, SealedBytes):
                logging.warning(
                    "Another process read the same manifests, but its copy isn't in /proc. This one holds its own.",
                    mode=logging_mode.ONCE,
                )
            return made
    return next(filter(is_current, held), None) or make()


def _held(name: str) -> list[SealedBytes]:
    found: dict[int, SealedBytes] = {}
    for link in _links():
        with suppress(OSError):
            if os.readlink(link) == f'/memfd:{name} (deleted)' and (inode := os.stat(link).st_ino) not in found:
                found[inode] = SealedBytes.open(link)
    return list(found.values())


def _links() -> Iterator[str]:
    with suppress(OSError):
        for pid in filter(str.isdigit, os.listdir('/proc')):
            with suppress(OSError):
                if os.stat(folder := f'/proc/{pid}/fd').st_uid == os.geteuid():
                    yield from (f'{folder}/{descriptor}' for descriptor in os.listdir(folder))


@contextmanager
def _turn(address: str) -> Iterator[bool]:
    """Says whether it had to wait. The lock only saves memory, so where it can't be had, the block runs without."""
    has_waited, refusals = False, 0
    with socket.socket(socket.AF_UNIX) as lock:
        while refusals < _MOST_REFUSALS:
            try:
                lock.bind(address)
                lock.listen(socket.SOMAXCONN)
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    break
            try:
                if not _wait_for_release(address):
                    break
                has_waited = True
            except OSError:  # it has just been taken or released
                refusals += 1
                time.sleep(0.02)
        yield has_waited


def _wait_for_release(address: str) -> bool:
    """False if the holder is another user's process, stands still, or takes too long."""
    with socket.socket(socket.AF_UNIX) as waiter:
        waiter.settimeout(_LONGEST_STANDSTILL)
        waiter.connect(address)
        pid, uid, _ = struct.unpack('iII', waiter.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if uid != os.geteuid():
            return False
        for _ in range(_LONGEST_WAIT // _LONGEST_STANDSTILL):
            ticks = _cpu_ticks(pid)
            try:
                with suppress(ConnectionResetError):
                    waiter.recv(1)  # never accepted, so it ends when the listener closes
                return True
            except TimeoutError:
                if _cpu_ticks(pid) == ticks:
                    break
    return False


def _cpu_ticks(pid: int) -> list[str]:
    """User and system time. Nothing for a process that /proc hides, whose bytes couldn't be found either."""
    with suppress(OSError), open(f'/proc/{pid}/stat', errors='replace') as file:
        return file.read().rpartition(')')[2].split()[11:13]
    return []
