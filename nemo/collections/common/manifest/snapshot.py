# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The text of some manifests' rows as it was at load time, held once for all ranks and workers of a node.

The bytes are the rows, then the offset at which each ends, then each one's line number, then a summary in JSON and its
length. They never outlive the processes that use them, and ``_LAYOUT`` keeps other releases' apart.
"""

import hashlib
import json
import locale
import os
import stat
import struct
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from tqdm import tqdm

from nemo.collections.common.data.streams import DAMAGE
from nemo.collections.common.manifest.text import numbered_rows
from nemo.core.shared_memory.buffers import SharedBytes, SharedBytesWriter, is_worth_sharing
from nemo.core.shared_memory.per_node import once_per_node
from nemo.utils.get_rank import is_global_rank_zero

__all__ = ['ManifestSnapshot', 'Opener', 'OutlineReader']


_LAYOUT = 1
_CHUNK = 2**18
_BLOCK_ROWS = 1024
_QUIET_SECONDS = 3
_SMALLEST_WITH_A_BAR = {'B': 2**22, ' rows': 10_000}

Opener = Callable[[Any, str], Any]


class ManifestSnapshot:
    """Rows are numbered from 0, across all the manifests.

    Args:
        names: What the user called each manifest.
        paths: What ``opener`` takes for each.

    Raises:
        ManifestError: If the text can't be decoded or split into rows.
    """

    def __init__(self, names: Sequence[Any], paths: Sequence[Any], opener: Opener = open) -> None:
        self.names = list(names)
        self._bytes = _shared_text(self.names, paths, opener)
        summary = _summary(self._bytes)
        self._stops: list[int] = summary['stops']
        self._ends_at: int = summary['text_size']
        self._lines_at = self._ends_at + 8 * (len(self) + 1)
        self.all_in_braces: bool = summary['all_in_braces']

    @property
    def size(self) -> int:
        """The bytes of the rows' text."""
        return self._ends_at

    def __len__(self) -> int:
        return self._stops[-1] if self._stops else 0

    def text(self, first: int, stop: int) -> bytes:
        """Consecutive rows in UTF-8, with line breaks between them."""
        ends = self._bytes.read(self._ends_at + 8 * first, self._ends_at + 8 * stop + 8)
        return self._bytes.read(struct.unpack_from('q', ends)[0], struct.unpack_from('q', ends, len(ends) - 8)[0])

    def row(self, row: int) -> str:
        """One row's text."""
        return self.text(row, row + 1).strip(b'\r\n').decode()

    def place(self, row: int) -> tuple[Any, int]:
        """The manifest and the line on which the row started."""
        (line,) = struct.unpack('I', self._bytes.read(self._lines_at + 4 * row, self._lines_at + 4 * row + 4))
        return self.names[bisect_right(self._stops, row)], line

    def rows_after(self, row: int) -> Iterator[tuple[int, str]]:
        """The line and text of each later row of the same manifest."""
        for later in range(row + 1, self._stops[bisect_right(self._stops, row)]):
            yield self.place(later)[1], self.row(later)

    def blocks(self) -> Iterator[tuple[Any, range]]:
        """Runs of rows, each with its manifest. A pass that takes long shows its progress."""
        with _progress("Indexing manifests", len(self), ' rows') as progress:
            for name, start, stop in zip(self.names, [0, *self._stops], self._stops, strict=False):
                for first in range(start, stop, _BLOCK_ROWS):
                    rows = range(first, min(first + _BLOCK_ROWS, stop))
                    yield name, rows
                    progress.update(len(rows))


def _progress(title: str, total: int | None, unit: str) -> Any:
    # A bar takes longer to make than a small manifest does to read, and a job may have thousands.
    quiet = (total is not None and total < _SMALLEST_WITH_A_BAR[unit]) or not is_global_rank_zero()
    return tqdm(
        desc=title, total=total, unit=unit, unit_scale=True, mininterval=1, delay=_QUIET_SECONDS, disable=quiet
    )


def _shared_text(names: Sequence[Any], paths: Sequence[Any], opener: Opener) -> SharedBytes:
    statuses = [_status_if_regular(path) for path in paths]
    size = sum(status.st_size for status in statuses if status)
    identities = [status and (status.st_ino, status.st_size, status.st_mtime_ns) for status in statuses]
    key = hashlib.sha256(repr((_LAYOUT, locale.getpreferredencoding(False), identities)).encode()).hexdigest()
    memory_name = f'nemo-manifests-{key[:32]}'

    def make() -> SharedBytes:
        with _progress("Reading manifests", size or None, 'B') as progress:
            copier = _Copier(SharedBytesWriter(memory_name), opener, progress)
            for name, path, status in zip(names, paths, statuses, strict=True):
                copier.copy(name, path, can_reopen=status is not None)
            return copier.finish()

    def is_current(content: SharedBytes) -> bool:
        """By content, since a file that is rewritten within one tick of its clock keeps its times."""
        with _progress("Checking manifests", size, 'B') as progress, suppress(*DAMAGE):
            return bool(_summary(content)['checksums'] == [_checksum(opener, path, progress) for path in paths])
        return False

    return once_per_node(memory_name, make, is_current) if all(statuses) and is_worth_sharing(size) else make()


def _status_if_regular(path: Any) -> os.stat_result | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):  # a URL, or a fault that opening it will name
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def _summary(content: SharedBytes) -> Any:
    end = len(content) - 8
    (length,) = struct.unpack('q', content.read(end, end + 8))
    return json.loads(content.read(end - length, end))


class _Checksummed:
    def __init__(self, stream: Any, progress: Any) -> None:
        self._stream, self._progress, self._checksum = stream, progress, 0

    def read(self, count: int) -> bytes:
        data: bytes = self._stream.read(count)
        self._checksum = zlib.crc32(data, self._checksum)
        self._progress.update(len(data))
        return data

    def checksum_at_the_end(self) -> int:
        while self.read(_CHUNK):
            pass
        return self._checksum


def _checksum(opener: Opener, path: Any, progress: Any) -> int:
    with opener(path, 'rb') as stream:
        return _Checksummed(stream, progress).checksum_at_the_end()


class _Copier:
    def __init__(self, writer: SharedBytesWriter, opener: Opener, progress: Any) -> None:
        self._writer, self._opener, self._progress = writer, opener, progress
        self._ends, self._lines = array('q', [0]), array('I')
        self._summary: dict[str, Any] = {'stops': [], 'checksums': [], 'all_in_braces': True}

    def copy(self, name: Any, path: Any, can_reopen: bool) -> None:
        rows, shown = len(self._lines), self._progress.n
        if can_reopen and self._copied(path, self._copy_plain_lines):
            return
        del self._ends[rows + 1 :], self._lines[rows:]
        self._writer.truncate(self._ends[-1])
        self._progress.update(shown - self._progress.n)
        self._copied(path, lambda stream: self._copy_any_form(stream, name))

    def finish(self) -> SharedBytes:
        summary = json.dumps(self._summary | {'text_size': self._writer.size}).encode()
        for part in (self._ends, self._lines, summary, struct.pack('q', len(summary))):
            self._writer.write(part)
        return self._writer.finish()

    def _copied(self, path: Any, copy_rows: Callable[[_Checksummed], bool]) -> bool:
        with self._opener(path, 'rb') as file:
            if not copy_rows(stream := _Checksummed(file, self._progress)):
                return False
            self._summary['checksums'].append(stream.checksum_at_the_end())
        self._summary['stops'].append(len(self._lines))
        return True

    def _copy_any_form(self, stream: _Checksummed, name: Any) -> bool:
        pending = bytearray()
        for line, row in numbered_rows(stream, name):
            self._summary['all_in_braces'] &= row[0] == '{' and row[-1] == '}'
            pending += f'{row}\n'.encode()
            self._ends.append(self._writer.size + len(pending))
            self._lines.append(line)
            if len(pending) > _CHUNK:
                self._writer.write(pending)
                pending = bytearray()
        self._writer.write(pending)
        return True

    def _copy_plain_lines(self, stream: _Checksummed) -> bool:
        """The usual form, a chunk at a time. Gives up at the first sign of another."""
        rest, next_line = b'', 1
        with suppress(*DAMAGE):
            while more := stream.read(_CHUNK) or (rest and b'\n'):
                data = rest + more
                cut = data.rfind(b'\n') + 1
                if not cut or (found := _rows_of_plain_lines(data[:cut])) is None:
                    if cut or len(data) > 8 * _CHUNK:
                        return False
                    rest = data
                    continue
                ends, is_row = found
                self._ends.frombytes((self._writer.size + ends[is_row]).astype(np.int64).tobytes())
                self._lines.frombytes((next_line + np.flatnonzero(is_row)).astype(np.uint32).tobytes())
                self._writer.write(memoryview(data)[:cut])
                rest, next_line = data[cut:], next_line + len(ends)
            return True
        return False


def _rows_of_plain_lines(text: bytes) -> tuple[np.ndarray, np.ndarray] | None:
    """Where each line ends, and whether it has a row. None unless all are UTF-8, and empty or in braces."""
    if not text.isascii():
        try:
            text.decode()
        except UnicodeDecodeError:
            return None
    codes = np.frombuffer(text, np.uint8)
    breaks = np.flatnonzero(codes == ord('\n'))
    starts, has_return = np.append(0, breaks[:-1] + 1), codes[breaks - 1] == ord('\r')
    if b'\r' in text and np.count_nonzero(codes == ord('\r')) != np.count_nonzero(has_return):
        return None
    lasts = breaks - 1 - has_return
    is_row = lasts >= starts
    in_braces = (codes[starts] == ord('{')) & (codes[lasts] == ord('}'))
    return (breaks + 1, is_row) if np.array_equal(is_row, in_braces & is_row) else None


_REFUSALS = (msgspec.DecodeError, RecursionError)


class OutlineReader:
    """Reads a few fields of many rows at once, to tell the plainly good rows from those that need a closer look.

    msgspec is stricter than ``json``, so a row that fits the outline's types is one that ``json`` parses alike.
    """

    def __init__(self, snapshot: ManifestSnapshot, outline_type: type, misfit: Any) -> None:
        self._snapshot, self._misfit = snapshot, misfit
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(outline_type)

    def read(self, rows: range) -> list[Any]:
        """An outline for each row, or ``misfit``."""
        # Only between braces is a line break sure to end a value. The count then shows two values on one line.
        if self._snapshot.all_in_braces:
            try:
                outlines = self._decoder.decode_lines(self._snapshot.text(rows.start, rows.stop))
                if len(outlines) == len(rows):
                    return outlines
            except _REFUSALS:
                pass
        return [self._one(row) for row in rows]

    def _one(self, row: int) -> Any:
        try:
            return self._decoder.decode(self._snapshot.text(row, row + 1))
        except _REFUSALS:
            return self._misfit
