# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Each process that loads audio notes what it reads, in memory that outlives it. Outside a watched run, none does.

A batch doesn't carry its files' names, and its type is not ours to change. So the process that makes one files the
names under a checksum of its integer tensors, and the rank notes the checksum of the batch that it takes.
"""

import functools
import multiprocessing.util
import os
import sys
import threading
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import torch

from nemo.watchdog.current_files.table import HAS_READ, MAIN, NO_BATCH, OTHER, READING, STREAM, Slot

__all__ = [
    'Function',
    'key_of',
    'note_batch_in_use',
    'note_stream',
    'noted_read',
    'noting_batch',
    'noting_file',
    'own_slot',
    'start_noting',
    'stop_noting',
]


_ADDRESS = 'nemo_note_board'
_MOST_NAMES, _MOST_NUMBERS = 4096, 512
_INTEGERS = (torch.int32, torch.int64)
Function = Callable[..., Any]


class _Writer:
    """This process's access to the table. It looks for one once: a worker is told of one when it is made, or never."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.slot: Slot | None = None
        self.has_looked, self.thread = False, 0
        self.names: deque[str] = deque(maxlen=_MOST_NAMES)  # read since the last batch

    def look(self) -> None:
        if (address := _inherited().get(_ADDRESS)) is None:
            return
        self.has_looked, (path, inode) = True, address
        try:
            if os.stat(path).st_ino != inode:
                raise OSError("the run has ended")
            with open(path, 'r+b', buffering=0) as table:
                self.slot = Slot(table.fileno())
        except OSError as error:
            print(f"[NeMo watchdog] The files that pid {os.getpid()} reads can't be noted: {error}", file=sys.stderr)
        else:
            self.thread = threading.main_thread().ident or 0
            multiprocessing.util.Finalize(None, self.slot.sign_off, exitpriority=0)


_writer = _Writer()
if hasattr(os, 'register_at_fork'):
    os.register_at_fork(after_in_child=_writer.forget)


def start_noting(descriptor: int) -> None:
    """Starts recording in the rank, and in the workers that it starts from now on."""
    _writer.forget()
    _writer.slot, _writer.has_looked, _writer.thread = Slot(descriptor), True, threading.get_ident()
    _inherited()[_ADDRESS] = f'/proc/{os.getpid()}/fd/{descriptor}', os.fstat(descriptor).st_ino


def stop_noting() -> None:
    """Stops recording in the rank."""
    _inherited().pop(_ADDRESS, None)
    _writer.forget()


def own_slot() -> Slot | None:
    """This process's slot in the table, or None outside a watched run."""
    if not _writer.has_looked:
        _writer.look()
    return _writer.slot


def noting_file(parameter: str) -> Callable[[Function], Function]:
    """Decorates a method that reads the file in its first parameter: a path, or a stream with a ``tar_member``."""

    def decorate(read: Function) -> Function:
        @functools.wraps(read)
        def read_noted(owner: Any, *args: Any, **kwargs: Any) -> Any:
            if own_slot() is None:
                return read(owner, *args, **kwargs)
            source = args[0] if args else kwargs.get(parameter)
            name = str(source) if isinstance(source, (str, os.PathLike)) else getattr(source, 'tar_member', None)
            if not isinstance(name, str):
                return read(owner, *args, **kwargs)
            return noted_read(name, read, owner, *args, **kwargs)

        return read_noted

    return decorate


def noted_read(file: object, read: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function that reads the file."""
    if (slot := own_slot()) is None:
        return read(*args, **kwargs)
    field = MAIN if threading.get_ident() == _writer.thread else OTHER
    slot.note(field, READING, str(file))
    _writer.names.append(str(file))
    try:
        return read(*args, **kwargs)
    finally:
        slot.finish(field)


def note_stream(path: object) -> None:
    """Records a shard or a manifest, which is read bit by bit among other files."""
    if slot := own_slot():
        slot.note(STREAM, HAS_READ, str(path))


def noting_batch(collate: Function) -> Function:
    """Decorates a function that makes a batch of the files that were read since the last."""

    @functools.wraps(collate)
    def collate_noted(*args: Any, **kwargs: Any) -> Any:
        if (slot := own_slot()) is None:
            return collate(*args, **kwargs)
        slot.begin_batch(dict.fromkeys(_writer.names.copy()))
        _writer.names.clear()
        batch = None
        try:
            return (batch := collate(*args, **kwargs))
        finally:
            slot.end_batch(key_of(batch))

    return collate_noted


def note_batch_in_use(batch: Any) -> None:
    """Records the rank's batch. Call it before the batch goes to a device, where reading it would hold up the step."""
    if slot := own_slot():
        slot.use_batch(key_of(batch))


def key_of(batch: Any) -> int:
    """A checksum of the batch's lengths and tokens, which pinning or a change of precision leaves as they are."""
    parts = batch.values() if isinstance(batch, Mapping) else batch
    if not isinstance(batch, (tuple, list, Mapping)):
        parts = getattr(batch, '__dict__', {}).values()
    key = NO_BATCH
    for part in parts:
        is_integer = type(part) is torch.Tensor and part.dtype in _INTEGERS
        if is_integer and part.is_cpu and part.layout is torch.strided and not part.is_nested:
            key = zlib.crc32(part.numpy().flat[:_MOST_NUMBERS].tobytes(), key) + 1
    return key


def _inherited() -> dict[str, Any]:
    """What multiprocessing hands to a child under every start method. A fork server's environment would be stale."""
    return multiprocessing.current_process()._config  # type: ignore[attr-defined, no-any-return]
