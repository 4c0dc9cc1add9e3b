# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Looks at the start of a stream that may not be able to seek, such as a pipe or a download."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any

__all__ = ['DAMAGE', 'decompressed', 'peeked']


# What a decompressor raises for data that is damaged or ends early.
DAMAGE = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error)
_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    rb'\x1f\x8b': gzip.open,
    rb'BZh[1-9]1AY&SY': bz2.open,
    rb'\xfd7zXZ|\x5d\x00\x00\x80': lzma.open,
}


def peeked(stream: Any, count: int) -> tuple[bytes, io.BufferedReader]:
    """The first bytes, and a stream that still starts with them. Closing that leaves the original open."""
    head = b''
    while len(head) < count and (more := stream.read(count - len(head))):
        head += more
    return head, io.BufferedReader(_Rejoined(head, stream), 2**16)


def decompressed(stream: Any) -> Any:
    """Undoes gzip, bzip2 or xz, whatever the file is called, and never holds more than is asked for."""
    head, whole = peeked(stream, 10)
    return next((opener(whole) for magic, opener in _OPENERS.items() if re.match(magic, head)), whole)


class _Rejoined(io.RawIOBase):
    def __init__(self, head: bytes, rest: Any) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
