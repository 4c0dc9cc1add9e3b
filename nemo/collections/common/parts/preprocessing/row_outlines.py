# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Reads a few fields of many rows at once, and so tells the plainly good rows from those that need a closer look."""

from typing import Any

import msgspec

from nemo.collections.common.parts.preprocessing.manifest_snapshot import ManifestSnapshot

_REFUSALS = (msgspec.DecodeError, RecursionError)


class OutlineReader:
    """msgspec is stricter than ``json``, so a row that fits the outline's types is one that ``json`` parses alike."""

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
