# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Remembers where each row stood, for datasets whose entries don't say."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from hashlib import blake2b
from typing import Any

import numpy as np

from nemo.collections.common.parts.preprocessing.manifest import item_iter

__all__ = ['RowPlaces', 'audio_key']


def audio_key(files: object, offset: object) -> object:
    """What tells a parsed row from the others."""
    return files, offset or 0


class RowPlaces:
    """Finds a row by its contents, so that entries may be filtered and reordered. It takes 12 bytes for each."""

    def __init__(self) -> None:
        self._digests, self._lines = array('q'), array('i')
        self._starts: list[int] = []
        self._manifests: list[str] = []

    def note(self, key: object, manifest: object, line: int) -> None:
        """Records the next row."""
        if self._manifests[-1:] != [str(manifest)]:
            self._starts.append(len(self._lines))
            self._manifests.append(str(manifest))
        self._digests.append(_digest(key))
        self._lines.append(line)

    def items(self, manifests: Any, parse_func: Callable[..., Any]) -> Iterator[dict[str, Any]]:
        """Stands in for ``item_iter``, and records each row under its ``audio_key``."""
        places: list[tuple[str, int]] = []
        for item in item_iter(manifests, parse_func, on_row=lambda _, *place: places.append(place)):
            self.note(audio_key(item.get('audio_files') or item['audio_file'], item['offset']), *places.pop())
            yield item

    def of(self, key: object) -> tuple[str, int]:
        """The manifest and line of the first such row. They are empty for an entry that was made in another way."""
        rows = np.flatnonzero(np.asarray(self._digests) == _digest(key))
        return (
            (self._manifests[bisect_right(self._starts, rows[0]) - 1], self._lines[rows[0]]) if len(rows) else ('', 0)
        )


def _digest(key: object) -> int:
    return int.from_bytes(blake2b(ascii(key).encode(), digest_size=8).digest(), 'little', signed=True)
