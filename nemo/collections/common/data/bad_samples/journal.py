# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Carries records from loader workers and sampler threads to their rank, whatever the start method."""

import json
import os
import sys
import tempfile
import weakref
from contextlib import suppress
from typing import IO, Any

if sys.platform != 'win32':
    import fcntl

_EMPTIED_AT = 2**16


class Journal:
    """A temporary file that any process with a copy of this object appends to. Only its creator reads it."""

    def __init__(self) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix='nemo-samples-')
        os.close(descriptor)
        self._creator, self._position = (os.getpid(), id(self)), 0
        weakref.finalize(self, _remove, self._path, os.getpid())

    @property
    def is_original(self) -> bool:
        """False for a copy, in this process or another."""
        return self._creator == (os.getpid(), id(self))

    def write(self, records: list[Any]) -> bool:
        """One write in append mode, so that those of several workers don't mix. False if the disk is full."""
        data = ''.join(json.dumps(record) + '\n' for record in records).encode()
        with suppress(OSError), open(self._path, 'ab', buffering=0) as file:
            _lock(file, exclusive=False)
            return file.write(data) == len(data)
        return False

    def read_new(self) -> list[Any]:
        """The records since the last call. The file is emptied now and then, while no process writes."""
        try:
            if os.path.getsize(self._path) == self._position:
                return []
            with open(self._path, 'r+b', buffering=0) as file:
                is_emptied = self._position > _EMPTIED_AT and _lock(file, exclusive=True)
                file.seek(self._position)
                whole_lines = file.readall().split(b'\n')[:-1]
                if is_emptied:
                    file.truncate(0)
                    fcntl.flock(file, fcntl.LOCK_UN)  # closing wouldn't do, if another thread has just forked
        except FileNotFoundError:  # old temporary files were cleared; the next write starts a new one
            self._position = 0
            return []
        self._position = 0 if is_emptied else self._position + sum(len(line) + 1 for line in whole_lines)
        records = []
        for line in whole_lines:
            with suppress(ValueError):  # a write that was cut short, of which its writer has warned
                records.append(json.loads(line))
        return records


def _lock(file: IO[bytes], exclusive: bool) -> bool:
    """Writers share the lock. The reader never waits for it."""
    if sys.platform != 'win32':
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
            return True
    return False


def _remove(path: str, creator: int) -> None:
    if os.getpid() == creator:
        with suppress(OSError):
            os.remove(path)
