# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Bytes and numpy arrays that are written once, and that other processes of the same user then read without a copy.

They live in a sealed ``memfd``. That has no name in any file system, so it needs neither ``/dev/shm`` nor a disk, and
the kernel frees it with the last process that holds it. Nobody can change it once it is sealed.
"""

import mmap
import os
import sys
import weakref
from functools import cached_property
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np

from nemo.memfd import new_memfd, write_at
from nemo.utils import logging, logging_mode

__all__ = [
    'SMALLEST_SHARED',
    'PrivateBytes',
    'SealedBytes',
    'SharedArray',
    'SharedBytes',
    'SharedBytesWriter',
    'is_worth_sharing',
    'shared_arrays',
    'smallest_indices',
]


if sys.platform == 'linux':
    import fcntl
    import resource

SMALLEST_SHARED = 2**18  # less isn't worth a file descriptor
# A job may have thousands of sources. With each so many descriptors that are held, the next must be twice as large.
_HELD_PER_DOUBLING = 32
# From the kernel's headers. Pythons that were built against an old libc, as conda's are, lack the names.
_ADD_SEALS, _GET_SEALS, _ALL_SEALS = 1033, 1034, 15


class PrivateBytes:
    """Held by this process and its forks. A spawned process gets a copy."""

    def __init__(self, content: bytes | bytearray) -> None:
        self.view = memoryview(content).toreadonly()

    def __len__(self) -> int:
        return len(self.view)

    def read(self, start: int, stop: int) -> bytes:
        """A slice."""
        return bytes(self.view[start:stop])

    def __reduce__(self) -> Any:
        return PrivateBytes, (bytes(self.view),)


class SealedBytes:
    """Owns the descriptor. A process that is being spawned gets a reference, and any other pickle the content."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._size = descriptor, os.fstat(descriptor).st_size
        weakref.finalize(self, os.close, descriptor).atexit = False
        _held.add(self)

    @classmethod
    def open(cls, link: str) -> 'SealedBytes':
        """Takes another process's, by its link in ``/proc``.

        Raises:
            OSError: If it is gone, unfinished, or another user's.
        """
        opened = cls(os.open(link, os.O_RDONLY | os.O_NONBLOCK))
        if os.fstat(opened._descriptor).st_uid != os.geteuid():
            raise PermissionError(f"{link} belongs to another user")
        if fcntl.fcntl(opened._descriptor, _GET_SEALS) & _ALL_SEALS != _ALL_SEALS:
            raise BlockingIOError(f"{link} is not sealed")
        return cls(os.dup(opened._descriptor))  # the first size may be from before the seal

    def __len__(self) -> int:
        return self._size

    def read(self, start: int, stop: int) -> bytes:
        """A slice. Unlike ``view``, it adds nothing to this process's page tables or resident size."""
        return os.pread(self._descriptor, stop - start, start)

    @cached_property
    def view(self) -> memoryview:
        """All of it."""
        return memoryview(mmap.mmap(self._descriptor, 0, mmap.MAP_PRIVATE, mmap.PROT_READ))

    def __deepcopy__(self, _: Any) -> 'SealedBytes':
        return self

    def __reduce__(self) -> Any:
        if (child := get_spawning_popen()) is None:
            return PrivateBytes, (bytes(self.view),)
        # By link, as a forkserver passes at most 252 descriptors. So this one must stay open while the child starts.
        vars(child).setdefault('_sealed_bytes', []).append(self)
        return SealedBytes.open, (f'/proc/{os.getpid()}/fd/{self._descriptor}',)


SharedBytes = PrivateBytes | SealedBytes
_held: 'weakref.WeakSet[SealedBytes]' = weakref.WeakSet()


def is_worth_sharing(size: int) -> bool:
    """Whether so many bytes get a descriptor now. At most an eighth of those that ``ulimit -n`` allows are spent."""
    if size < SMALLEST_SHARED:
        return False
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] if sys.platform == 'linux' else -1
    if size >= SMALLEST_SHARED << len(_held) // _HELD_PER_DOUBLING and not 0 < limit // 8 <= len(_held):
        return True
    if size > 2**24:
        logging.warning(
            "So many large manifests are in shared memory that each rank holds its own copy of the rest. Join them "
            "into fewer files, or raise `ulimit -n`.",
            mode=logging_mode.ONCE,
        )
    return False


class SharedBytesWriter:
    """Falls back to private memory, with one warning a process, wherever the system refuses."""

    def __init__(self, name: str) -> None:
        self.size = 0
        self._name, self._private, self._may_share = name, bytearray(), True
        self._file: Any = None

    def write(self, data: Any) -> None:
        """Appends a contiguous buffer."""
        view = memoryview(data)
        view = view.cast('B') if view.nbytes else memoryview(b'')
        start, self.size = self.size, self.size + len(view)
        if self._may_share and (self._file is not None or is_worth_sharing(self.size)):
            try:
                if self._file is None:
                    self._move_to_a_memfd()
                write_at(self._file.fileno(), view, start)
                return
            except OSError as error:
                self._keep_private(start, error)
        self._private += view

    def truncate(self, size: int) -> None:
        """Takes back what was written after that size."""
        self.size = size
        del self._private[size:]
        if self._file is not None:
            self._file.truncate(size)

    def finish(self) -> SharedBytes:
        """The result. Until now no other process accepts it."""
        if self._file is not None:
            try:
                fcntl.fcntl(self._file, _ADD_SEALS, _ALL_SEALS)
                with self._file:
                    return SealedBytes(os.dup(self._file.fileno()))
            except OSError as error:
                self._keep_private(self.size, error)
        return PrivateBytes(self._private)

    def _move_to_a_memfd(self) -> None:
        file = open(new_memfd(self._name, sealable=True), 'r+b', buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        os.fchmod(file.fileno(), 0o400)
        if file.fileno() > resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2 > 0:
            raise OSError("half of the open files that `ulimit -n` allows are in use")
        if os.stat(f'/proc/{os.getpid()}/fd').st_uid != os.geteuid():
            raise OSError("/proc hides this process's files")
        write_at(file.fileno(), self._private, 0)
        self._file, self._private = file, bytearray()

    def _keep_private(self, size: int, error: OSError) -> None:
        logging.warning(
            f"Manifests can't be put in shared memory ({error}), so each rank and spawned worker holds its own copy.",
            mode=logging_mode.ONCE,
        )
        self._may_share = False
        if self._file is not None:
            with self._file:
                while len(self._private) < size:
                    done = len(self._private)
                    self._private += os.pread(self._file.fileno(), min(size - done, 2**24), done)
            self._file = None


class SharedArray(np.ndarray):
    """Pickles as its place in the shared bytes. A slice or a result of it pickles as any array does."""

    _place: tuple[SharedBytes, Any, int, int] | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol) if self._place is None else (_array_at, self._place)


def shared_arrays(*arrays: np.ndarray) -> list[SharedArray]:
    """Copies of one-dimensional arrays, behind one file descriptor."""
    writer, places = SharedBytesWriter('nemo-index'), []
    for array in arrays:
        writer.write(bytes(-writer.size % 8))
        places.append((array.dtype, len(array), writer.size))
        writer.write(np.ascontiguousarray(array))
    content = writer.finish()
    return [_array_at(content, *place) for place in places]


def smallest_indices(indices: np.ndarray, bound: int) -> np.ndarray:
    """In four bytes each, if all below the bound fit."""
    return indices.astype(np.int32 if bound <= 2**31 else np.int64, copy=False)


def _array_at(content: SharedBytes, dtype: Any, count: int, offset: int) -> SharedArray:
    array = np.frombuffer(content.view, dtype, count, offset).view(SharedArray)
    array._place = content, dtype, count, offset
    return array
