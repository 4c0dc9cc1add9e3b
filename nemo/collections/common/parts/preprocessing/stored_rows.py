# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Makes a collection's entries from a snapshot of its manifests, each time that one is asked for."""

import io
import os
import pickle
from array import array
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nemo.collections.common.parts.preprocessing import manifest
from nemo.collections.common.parts.preprocessing.deferred_tokens import tokens_of
from nemo.collections.common.parts.preprocessing.manifest_rows import parsed_row
from nemo.collections.common.parts.preprocessing.manifest_snapshot import ManifestSnapshot
from nemo.core.utils.shared_arrays import shared_arrays
from nemo.core.utils.shared_bytes import SharedBytesWriter

ITEM_KEYS = ('audio_file', 'duration', 'text', 'offset', 'speaker', 'orig_sr', 'token_labels', 'lang')
parse_as_usual = vars(manifest)['__parse_item']


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        raise pickle.PicklingError  # only called for what isn't a built-in value


class Amendments:
    """What loading learnt about some rows that their text doesn't say, such as a duration from an audio header.

    Built-in values are pickled into shared bytes. Other objects are kept as they are, since rows may share them.
    """

    def __init__(self) -> None:
        self._rows: Any = array('q')
        self._ends: Any = array('q', [0])
        self._bytes: Any = SharedBytesWriter('nemo-amendments')
        self._objects: dict[int, dict[str, Any]] = {}

    def add(self, row: int, fields: dict[str, Any]) -> None:
        """Rows must come in order."""
        try:
            _PlainPickler(pickled := io.BytesIO(), protocol=3).dump(fields)
        except pickle.PicklingError:
            self._objects[row] = fields
            return
        self._bytes.write(pickled.getvalue())
        self._rows.append(row)
        self._ends.append(self._bytes.size)

    def finish(self) -> None:
        """Ends the adding."""
        self._rows, self._ends = shared_arrays(np.asarray(self._rows), np.asarray(self._ends))
        self._bytes = self._bytes.finish()

    def of(self, row: int) -> Any:
        """The fields of one row."""
        if len(self._rows) and (at := self._rows.searchsorted(row)) < len(self._rows) and self._rows[at] == row:
            return pickle.loads(self._bytes.read(int(self._ends[at]), int(self._ends[at + 1])))
        return self._objects.get(row, {})


@dataclass(frozen=True, eq=False)
class StoredRows:
    """The rows that passed the filters, in the collection's order."""

    snapshot: ManifestSnapshot
    rows: np.ndarray
    durations: np.ndarray  # NaN where there is none
    amendments: Amendments
    parser: Any
    entry_type: Any
    working_folder: str | None = field(default_factory=lambda: _working_folder())
    names_tar_members: bool = False  # which no file system has to be asked about

    def item(self, position: int) -> dict[str, Any]:
        """The parsed row, not yet tokenised."""
        row = int(self.rows[position])
        amended = self.amendments.of(row)
        if len(amended) == len(ITEM_KEYS):
            return dict(amended)
        name, line = self.snapshot.place(row)
        path = name
        if self.working_folder and not os.path.isabs(name) and _working_folder() != self.working_folder:
            path = os.path.join(self.working_folder, name)  # relative audio paths start at the manifest
        parse = partial(parse_as_usual, manifest_file=path, find_audio=not self.names_tar_members)
        return dict(parsed_row(line, self.snapshot.row(row), name, parse), **amended)

    def entry(self, position: int) -> Any:
        """The collection's tuple."""
        item = self.item(position)
        rest = (item[key] for key in ('offset', 'text', 'speaker', 'orig_sr', 'lang'))
        tokens = tokens_of(item, self.parser)
        return self.entry_type(int(self.rows[position]), item['audio_file'], item['duration'], tokens, *rest)


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None
