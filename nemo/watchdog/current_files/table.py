# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Memory in which a rank and its loader workers each have a slot. Only the pages that are written take up room."""

import mmap
import os
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nemo.watchdog.processes import Process, look_at

__all__ = [
    'HAS_READ',
    'MAIN',
    'NO_BATCH',
    'OTHER',
    'READING',
    'SIZE',
    'STREAM',
    'UNFINISHED',
    'Notes',
    'Slot',
    'all_notes',
]


# A field holds one of these and a name.
READING, HAS_READ = b'r', b'h'
# The fields: the main thread's file, any other thread's, and the last shard or manifest that was opened.
_FIELD = 1024
MAIN, OTHER, STREAM = 0, _FIELD, 2 * _FIELD
_IN_USE, _NUMBER = 3 * _FIELD, struct.Struct('q')
_BATCHES_AT, _BATCHES, _BATCH = 2**16, 16, 2**15
_SLOTS, _SLOT = 128, _BATCHES_AT + _BATCHES * _BATCH
_OWNER, _OWNERS_AT, _SLOTS_AT = struct.Struct('qqq'), _NUMBER.size, 2**16  # pid, start time, whether it ended well
SIZE = _SLOTS_AT + _SLOTS * _SLOT
NO_BATCH, UNFINISHED = 0, -1  # in place of a batch's key


class Slot:
    """The part of the table that one process writes.

    Raises:
        OSError: If the table is full.
    """

    def __init__(self, descriptor: int) -> None:
        self._owners = mmap.mmap(descriptor, _SLOTS_AT)
        self._index, self._batches = _claim(descriptor), 0
        self._memory = mmap.mmap(descriptor, _SLOT, offset=_SLOTS_AT + self._index * _SLOT)

    def note(self, field: int, state: bytes, name: str) -> None:
        """Records a name in a field. Of an overlong name, the end is kept."""
        data = state + name.encode(errors='backslashreplace')[2 - _FIELD :] + b'\0'
        self._memory[field : field + len(data)] = data

    def finish(self, field: int) -> None:
        """Marks the field's file as read. Its name stays."""
        self._memory[field] = HAS_READ[0]

    def begin_batch(self, names: Iterable[str]) -> None:
        """Records a new batch's files, in place of the oldest batch's."""
        self._batches += 1
        listed = '\n'.join(names).encode(errors='backslashreplace')
        if len(listed) >= _BATCH - _NUMBER.size:
            listed = listed[: _BATCH - 32].rpartition(b'\n')[0] + b'\n...'
        data, start = _NUMBER.pack(UNFINISHED) + listed + b'\0', self._newest()
        self._memory[start : start + len(data)] = data

    def end_batch(self, key: int) -> None:
        """Files the batch that was begun last."""
        _NUMBER.pack_into(self._memory, self._newest(), key)

    def use_batch(self, key: int) -> None:
        """Records which batch the rank has taken."""
        _NUMBER.pack_into(self._memory, _IN_USE, key)

    def sign_off(self) -> None:
        """Records an orderly exit, which would otherwise look like a death."""
        _NUMBER.pack_into(self._owners, _OWNERS_AT + (self._index + 1) * _OWNER.size - _NUMBER.size, 1)

    def _newest(self) -> int:
        return _BATCHES_AT + self._batches % _BATCHES * _BATCH


class Notes(NamedTuple):
    """The reader's side of a slot."""

    descriptor: int
    start: int
    owner: Process
    has_signed_off: bool

    def field(self, field: int) -> tuple[bytes, str]:
        """A field's state and name."""
        data = os.pread(self.descriptor, _FIELD, self.start + field)
        return data[:1], _text(data[1:])

    def batches(self, key: int) -> Iterator[list[str]]:
        """The names of each recent batch with this key."""
        for start in _batch_starts(self.start):
            if _number(self.descriptor, start) == key:
                yield _text(os.pread(self.descriptor, _BATCH - _NUMBER.size, start + _NUMBER.size)).split('\n')

    def key_in_use(self) -> int:
        """The key of the batch which the owner took last."""
        return _number(self.descriptor, self.start + _IN_USE)


def all_notes(descriptor: int) -> list[Notes]:
    """The notes of every slot that has been claimed."""
    owners = _OWNER.iter_unpack(os.pread(descriptor, _SLOTS * _OWNER.size, _OWNERS_AT))
    return [
        Notes(descriptor, _SLOTS_AT + index * _SLOT, Process(pid, started, '', '', 0, 0), bool(ended))
        for index, (pid, started, ended) in enumerate(owners)
        if pid
    ]


def _claim(descriptor: int) -> int:
    """Claims the next free slot. Each is reused as late as can be: a worker may exit before its batch is used."""
    import fcntl  # not on Windows, where nothing is claimed

    if (own := look_at(os.getpid())) is None:
        raise OSError("/proc can't be read")
    fcntl.lockf(descriptor, fcntl.LOCK_EX)
    try:
        first, claimed = _number(descriptor, 0), all_notes(descriptor)
        for index in (number % _SLOTS for number in range(first, first + _SLOTS)):
            if index >= len(claimed) or not claimed[index].owner.is_alive():
                break
        else:
            raise OSError(f"over {_SLOTS} processes of this rank read audio")
        os.pwrite(descriptor, bytes(_IN_USE + _NUMBER.size), start := _SLOTS_AT + index * _SLOT)
        for batch in _batch_starts(start) if index < len(claimed) else ():
            if _number(descriptor, batch):
                os.pwrite(descriptor, _NUMBER.pack(NO_BATCH), batch)
        os.pwrite(descriptor, _OWNER.pack(own.pid, own.started, 0), _OWNERS_AT + index * _OWNER.size)
        os.pwrite(descriptor, _NUMBER.pack(index + 1), 0)
        return index
    finally:
        fcntl.lockf(descriptor, fcntl.LOCK_UN)


def _batch_starts(slot_start: int) -> range:
    return range(slot_start + _BATCHES_AT, slot_start + _SLOT, _BATCH)


def _number(descriptor: int, start: int) -> int:
    return int(_NUMBER.unpack(os.pread(descriptor, _NUMBER.size, start))[0])


def _text(data: bytes) -> str:
    return data.partition(b'\0')[0].decode(errors='replace')
