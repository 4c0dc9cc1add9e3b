# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A collection's ``mapping``: reads like a dict from file id to positions, and turns into one when it is edited."""

import os
from collections.abc import Iterable, Iterator, MutableMapping
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np

from nemo.collections.common.parts.preprocessing.loans import Loans
from nemo.collections.common.parts.preprocessing.stored_rows import StoredRows

_POSITION_BITS = 32


def file_hashes(paths: Iterable[str]) -> list[int]:
    """A hash of each path's file id, alike in all processes."""
    if os.sep != '/':
        return [_hash(_file_id(path)) for path in paths]
    names = [path[path.rfind('/') + 1 :] for path in paths]
    # The first branch is the usual case of _file_id, several times faster.
    ids = [name[:dot] if (dot := name.rfind('.')) > 0 and name[0] != '.' else _file_id(name) for name in names]
    try:
        return list(map(crc32, map(str.encode, ids)))
    except UnicodeEncodeError:
        return list(map(_hash, ids))


def sorted_keys(hashes: np.ndarray) -> np.ndarray:
    """Each entry's hash above its position, so that one sort groups the entries and keeps their order."""
    keys = hashes.astype(np.uint64)
    keys <<= np.uint64(_POSITION_BITS)
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    return keys


class FileIndex(MutableMapping[str, list[int]]):
    """Ids that share a hash are told apart by their rows."""

    def __init__(self, stored: StoredRows, keys: np.ndarray) -> None:
        self._stored, self._keys, self._loans = stored, keys, Loans(self._positions)
        self._dict: dict[str, list[int]] | None = None

    def __getitem__(self, file_id: str) -> Any:
        return self._loans.get(file_id) if self._dict is None else self._dict[file_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids if self._dict is None else self._dict)

    def __len__(self) -> int:
        return len(self._ids if self._dict is None else self._dict)

    def __bool__(self) -> bool:
        return len(self._keys if self._dict is None else self._dict) > 0

    def __setitem__(self, file_id: str, positions: list[int]) -> None:
        self._edited()[file_id] = positions

    def __delitem__(self, file_id: str) -> None:
        del self._edited()[file_id]

    def copy(self) -> dict[str, list[int]]:
        """As a dict's."""
        return dict(self)

    __copy__ = copy

    def __repr__(self) -> str:
        return repr(dict(self))

    @cached_property
    def _ids(self) -> list[str]:
        return list(dict.fromkeys(map(self._id_at, range(len(self._keys)))))

    def _id_at(self, position: int) -> str:
        return _file_id(self._stored.item(position)['audio_file'])

    def _positions(self, file_id: Any) -> list[int]:
        if isinstance(file_id, str):
            lowest = _hash(file_id) << _POSITION_BITS
            first = self._keys.searchsorted(np.uint64(lowest))
            stop = self._keys.searchsorted(np.uint64(lowest + 2**_POSITION_BITS - 1), 'right')
            candidates = (key - lowest for key in self._keys[first:stop].tolist())
            if positions := [position for position in candidates if self._id_at(position) == file_id]:
                return positions
        raise KeyError(file_id)

    def _edited(self) -> dict[str, list[int]]:
        if self._dict is None:
            self._dict = {file_id: self._loans.take(file_id) for file_id in self._ids}
        return self._dict


def _file_id(path: Any) -> str:
    return str(os.path.splitext(os.path.basename(path))[0])


def _hash(file_id: str) -> int:
    return crc32(file_id.encode(errors='surrogatepass'))
