# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Groups one manifest's rows by tar shard, without keeping them as Python objects."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from lhotse.serialization import open_best

from nemo.collections.common.data.lhotse.manifest_source import ManifestSource, Row, parse_row
from nemo.collections.common.manifest.rows import parsed_row
from nemo.collections.common.manifest.snapshot import ManifestSnapshot, OutlineReader
from nemo.collections.common.manifest.text import ManifestError
from nemo.core.shared_memory.buffers import shared_arrays, smallest_indices

__all__ = ['ShardRows', 'rows_by_shard']


class _Outline(msgspec.Struct, gc=False):
    shard_id: int | None
    audio_filepath: str
    duration: float | None = None
    offset: float | None = None


class ShardRows(Sequence[Row]):
    """One shard's rows, parsed each time that they are read."""

    def __init__(self, snapshot: ManifestSnapshot, order: np.ndarray, positions: range) -> None:
        self._snapshot, self._order, self._positions = snapshot, order, positions

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._positions[index]
        return list(map(self._row_at, chosen)) if isinstance(chosen, range) else self._row_at(chosen)

    def __iter__(self) -> Iterator[Row]:
        return map(self._row_at, self._positions)

    def _row_at(self, position: int) -> Row:
        return _row(self._snapshot, int(self._order[position]))


def rows_by_shard(source: ManifestSource) -> dict[Any, ShardRows]:
    """The rows of each ``shard_id``, in the manifest's order.

    Raises:
        ManifestError: If a row doesn't parse, or has no ``shard_id``.
    """
    snapshot = ManifestSnapshot([str(source.path)], [source.path], open_best)
    source._len = len(snapshot)
    reader = OutlineReader(snapshot, _Outline, _Outline(None, ''))
    numbers: dict[Any, int] = {}
    shard_of_row = np.empty(len(snapshot), np.int32)
    for _, block in snapshot.blocks():
        ids = [outline.shard_id for outline in reader.read(block)]
        if None in ids:
            ids = [_shard_id(snapshot, row) if one is None else one for row, one in zip(block, ids, strict=True)]
        for shard_id in dict.fromkeys(ids):
            numbers.setdefault(shard_id, len(numbers))
        shard_of_row[block.start : block.stop] = list(map(numbers.__getitem__, ids))
    (order,) = shared_arrays(smallest_indices(np.argsort(shard_of_row, kind='stable'), len(snapshot)))
    ends = [0, *np.bincount(shard_of_row).cumsum().tolist()]
    return {shard_id: ShardRows(snapshot, order, range(ends[n], ends[n + 1])) for shard_id, n in numbers.items()}


def _row(snapshot: ManifestSnapshot, number: int) -> Row:
    manifest, line = snapshot.place(number)
    row: Row = parsed_row(line, snapshot.row(number), manifest, parse_row, snapshot.rows_after(number))
    row.manifest, row.line = manifest, line
    return row


def _shard_id(snapshot: ManifestSnapshot, number: int) -> Any:
    row = _row(snapshot, number)
    if 'shard_id' not in row:
        raise ManifestError.at(row.manifest, row.line, "the row has no shard_id. Add the number of its tar file.")
    return row['shard_id']
