# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Walks a tar file, and reads of each member only what is asked for."""

import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import soundfile

from nemo.collections.common.data.bad_samples.checks import note_folder_of
from nemo.collections.common.data.bad_samples.counts import Sample
from nemo.collections.common.data.bad_samples.io_retries import Retries, RetryingStream
from nemo.collections.common.data.bad_samples.policy import SampleGuard, Usually
from nemo.collections.common.data.streams import DAMAGE, decompressed
from nemo.utils.data_utils import open_best

__all__ = ['LARGE', 'SHARD_FAULTS', 'Member', 'Span', 'members', 'opened', 'reject_missing_rows']


# What opening or reading a shard raises when it is missing or damaged.
SHARD_FAULTS = (tarfile.TarError, OSError, *DAMAGE)
LARGE = 32 * 2**20
_HEAD = 2**16
_LENGTH_IN_HEAD = (b'RIFF', b'RF64', b'fLaC', b'riff')
_NO_RETRIES = Retries()


@dataclass
class Span:
    """Bytes that stay on disk: in a local tar, by its path, or in an open temporary file."""

    file: Any
    start: int
    size: int
    retries: Retries = _NO_RETRIES

    def open(self) -> io.BufferedReader:
        """A file that ends where the span does. A decoder would read a truncated member on into the next."""
        return io.BufferedReader(_SpanReader(self))


class Member:
    """Can be read until the walk moves on. A Span that it has given stays valid."""

    def __init__(
        self, tar: tarfile.TarFile, info: tarfile.TarInfo, local_path: str | None, retries: Retries = _NO_RETRIES
    ) -> None:
        self.info, self.name = info, info.name
        self._tar, self._head = tar, b''
        self._stream: Any = None
        is_in_place = local_path and not info.sparse
        self._in_place = Span(local_path, info.offset_data, info.size, retries) if is_in_place else None
        self._content: bytes | Span | None = None

    def header(self) -> Any:
        """``soundfile.info``. A stream can't be rewound, so formats that state their length last are read through."""
        if self._in_place is None and self._content is None:
            self._head = self._head or self._read(_HEAD)
            if self._head[:4] in _LENGTH_IN_HEAD:
                with suppress(soundfile.SoundFileError):
                    return soundfile.info(Span(io.BytesIO(self._head), 0, self.info.size).open())
        with self.open() as file:
            return soundfile.info(file)

    def open(self) -> Any:
        """The content as a file. Of a local, uncompressed tar, nothing is read ahead."""
        return opened(self._content or self._in_place or self.content())

    def content(self) -> bytes | Span:
        """The bytes of a small member. A large one stays on disk, or is copied there from a stream."""
        if self._content is None:
            if self.info.size <= LARGE:
                self._content = self._head + self._read(-1)
            else:
                self._content = self._in_place or self._spooled()
        return self._content

    def read(self) -> bytes:
        """All bytes, however many."""
        if self._content is None:
            self._content = self._head + self._read(-1)
        if isinstance(self._content, Span):
            with self._content.open() as file:
                return file.read()
        return self._content

    def release(self) -> None:
        """Frees the content, once the segments have been taken from it."""
        self._content, self._head = None, b''

    def _read(self, count: int) -> bytes:
        self._stream = self._stream or self._tar.extractfile(self.info)
        data: bytes = self._stream.read(count)
        return data

    def _spooled(self) -> Span:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the span)
        file.write(self._head + self._read(0))
        shutil.copyfileobj(self._stream, file)
        return Span(file, 0, self.info.size)


def opened(content: bytes | Span) -> Any:
    """A member's content as a file."""
    return content.open() if isinstance(content, Span) else io.BytesIO(content)


def members(url: str, retries: Retries = _NO_RETRIES) -> Iterator[Member]:
    """A local, uncompressed tar is walked by seeking. Any other is streamed, and unread members are discarded."""
    if os.path.isabs(url):
        note_folder_of(str(url))  # a whole folder of shards that is missing is never a slip in one row
    stream: Any = RetryingStream(open_best, retries, url)
    with stream:
        tar, path = None, stream.local_path
        if path:
            with suppress(tarfile.ReadError):
                tar = tarfile.TarFile(fileobj=stream)
            if tar is None:
                stream.seek(0)
        if tar is None:
            tar, path = tarfile.open(fileobj=decompressed(stream), mode='r|'), None  # noqa: SIM115
        while (info := tar.next()) is not None:
            yield Member(tar, info, path if info.isreg() else None, retries)


def reject_missing_rows(
    guard: SampleGuard, url: str, rows: Iterable[Sample], stage: str, damage: Exception | None, tolerated: bool = False
) -> None:
    """Reports the rows that a walk over a shard didn't meet.

    Args:
        damage: What ended the walk early, if anything did.
        tolerated: Whether the loader usually goes on after that damage.
    """
    cause = f"its shard can't be read to the end: {url!r}, {damage}" if damage else f"not in its shard, {url!r}"
    usually = Usually.SKIPPED if damage is None or tolerated else Usually.FAILS
    with guard.judging_at_the_end():
        for row in rows:
            guard.rejects(row, cause, stage, usually, damage)


class _SpanReader(io.RawIOBase):
    def __init__(self, span: Span) -> None:
        self._span, self._position, self._owns_file = span, 0, isinstance(span.file, str)
        self._file = span.file
        if self._owns_file:
            self._file = RetryingStream(open, span.retries, span.file)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._span.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._span.start + self._position)
        data = self._file.read(min(len(buffer), max(0, self._span.size - self._position)))
        memoryview(buffer).cast('B')[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        if self._owns_file and not isinstance(self._file, str):
            self._file.close()
        super().close()
