# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Files that live in memory and have no name in any file system, so the kernel frees them with their last holder.

This module is outside ``nemo.core`` and ``nemo.utils``, which import torch, since the watchdog's monitor may not.
"""

import os
import sys

__all__ = ['NoMemfdError', 'new_memfd', 'write_at']


# From the kernel's headers. Pythons that were built against an old libc, as conda's are, lack the names.
_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2


class NoMemfdError(OSError):
    """The system has no such files."""


def new_memfd(name: str, sealable: bool = False) -> int:
    """The descriptor of a new, empty file. The name only labels it in ``/proc``.

    Raises:
        OSError: If the system refuses, or has no such files.
    """
    flags = _CLOSE_ON_EXEC | (_ALLOW_SEALING if sealable else 0)
    if hasattr(os, 'memfd_create'):
        return os.memfd_create(name, flags)
    import ctypes

    create = getattr(ctypes.CDLL(None, use_errno=True), 'memfd_create', None) if sys.platform == 'linux' else None
    if create is None:
        raise NoMemfdError("this system has no memfd_create")
    if (descriptor := create(name.encode(), flags)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


def write_at(descriptor: int, data: bytes | bytearray | memoryview, offset: int) -> None:
    """Writes all the bytes, which one system call may not."""
    rest = memoryview(data)
    while rest:
        count = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[count:], offset + count
