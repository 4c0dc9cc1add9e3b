# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A NeMo manifest as a source for Lhotse's lazy iterators."""

from collections.abc import Iterator
from typing import Any

from lhotse.lazy import LazyJsonlIterator
from lhotse.serialization import decode_json_line, open_best

from nemo.collections.common.manifest.rows import parsed_rows
from nemo.collections.common.manifest.text import numbered_rows

__all__ = ['ManifestSource', 'Row', 'parse_row']


class Row(dict[str, Any]):
    """A row that knows where it stands."""

    __slots__ = ('line', 'manifest')
    line: int
    manifest: str


class ManifestSource(LazyJsonlIterator):  # type: ignore[misc]
    """Reads every form that NeMo's classic reader does."""

    _len: int | None
    opener: Any = staticmethod(open_best)

    def __iter__(self) -> Iterator[Row]:
        manifest = str(self.path)
        with self.opener(self.path, 'rb') as stream:
            for line, row in parsed_rows(stream, manifest, parse_row):
                row.manifest, row.line = manifest, line
                yield row

    def __len__(self) -> int:
        if self._len is None:
            with self.opener(self.path, 'rb') as stream:
                self._len = sum(1 for _ in numbered_rows(stream, self.path))
        return self._len


def parse_row(text: str) -> Row:
    """A row that doesn't know its place yet."""
    fields = decode_json_line(text)
    if not fields.get('_skipme') and 'audio_filepath' not in fields:
        raise ValueError("the row has no audio_filepath.")
    return Row(fields)
