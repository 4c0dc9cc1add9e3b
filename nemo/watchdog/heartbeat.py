# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A rank's heartbeat: its phase and step, in memory that its monitor reads. A beat makes no system call."""

import mmap
import os
import struct
import tempfile

from nemo.memfd import NoMemfdError, new_memfd

__all__ = ['Heartbeat', 'nameless_file']


_LAYOUT = struct.Struct('qqqq64s')


def nameless_file(size: int) -> int:
    """The descriptor of a file for sharing memory, which nothing has to remove after a kill."""
    try:
        descriptor = new_memfd('nemo-watchdog')
    except NoMemfdError:
        descriptor, path = tempfile.mkstemp()
        os.unlink(path)
    os.ftruncate(descriptor, size)
    return descriptor


class Heartbeat:
    """The latest beat of a rank. The rank creates it, and the monitor opens it by its descriptor."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = nameless_file(_LAYOUT.size) if descriptor is None else descriptor
        self._memory, self._beats = mmap.mmap(self.descriptor, _LAYOUT.size), 0

    def beat(self, phase: bytes, epoch: int, step: int, batch: int) -> None:
        """Records the rank's position. ``batch`` is negative outside a batch."""
        self._beats += 1
        _LAYOUT.pack_into(self._memory, 0, self._beats, epoch, step, batch, phase)

    def beats(self) -> int:
        """The number of beats so far."""
        return int(_LAYOUT.unpack_from(self._memory)[0])

    def position(self) -> str:
        """The last beat, in words."""
        _, epoch, step, batch, phase = _LAYOUT.unpack_from(self._memory)
        words = phase.rstrip(b'\0').decode(errors='replace')
        return f"{words}{f' {batch}' if batch >= 0 else ''}, epoch {epoch}, global step {step}"

    def close(self) -> None:
        """Closes this process's mapping. The other side's stays open."""
        self._memory.close()
        os.close(self.descriptor)
