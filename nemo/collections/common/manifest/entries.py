# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A collection's ``data`` and ``mapping``, without a Python object for each manifest row.

Reading an object changes its reference count, so a forked DataLoader worker copies the page of each entry that it
reads. These containers make an entry when it is asked for, and turn into a list or a dict when they are edited.
"""

import operator
import os
import sys
from abc import abstractmethod
from collections import UserList
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping, MutableSequence
from functools import cached_property, total_ordering
from typing import Any, Protocol
from zlib import crc32

import numpy as np

from nemo.collections.common.parts.preprocessing.manifest import file_id_of
from nemo.collections.common.parts.preprocessing.segments import member_of, with_segments
from nemo.utils import logging

__all__ = [
    'LISTS_VARIABLE',
    'EditTracker',
    'FileIndex',
    'LazyDict',
    'LazyList',
    'RowStore',
    'StoredEntries',
    'durations_of',
    'file_hashes',
    'sorted_keys',
    'wants_lists',
]


LISTS_VARIABLE = 'NEMO_MANIFEST_LISTS'
_POSITION_BITS = 32


def wants_lists() -> bool:
    """Whether the user asks for collections of Python objects."""
    return os.environ.get(LISTS_VARIABLE, '0').lower() not in ('', '0', 'false')


@total_ordering
class LazyList(MutableSequence[Any]):
    """Makes its entries on demand until it is edited. Slices, sums and copies are lists."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._list: list[Any] | None = None

    @abstractmethod
    def _entry(self, position: int) -> Any: ...

    @abstractmethod
    def _take_all(self) -> list[Any]: ...

    def __len__(self) -> int:
        return self._count if self._list is None else len(self._list)

    def __getitem__(self, index: Any) -> Any:
        if self._list is not None:
            return self._list[index]
        chosen = range(self._count)[index]
        return list(map(self._entry, chosen)) if isinstance(chosen, range) else self._entry(chosen)

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < len(self):  # the loop's body may edit it
            yield self[position]
            position += 1

    def __setitem__(self, index: Any, value: Any) -> None:
        self._edited()[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._edited()[index]

    def insert(self, index: int, value: Any) -> None:
        self._edited().insert(index, value)

    def sort(self, **options: Any) -> None:
        self._edited().sort(**options)

    def clear(self) -> None:
        self._list = []

    def copy(self) -> list[Any]:
        return list(self)

    __copy__ = copy

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | UserList | LazyList):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __lt__(self, other: Any) -> bool:
        return bool(list(self) < other)

    def __add__(self, other: Any) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Any) -> list[Any]:
        return [*other, *self]

    def __mul__(self, times: int) -> list[Any]:
        return list(self) * times

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return repr(list(self))

    def _edited(self) -> list[Any]:
        if self._list is None:
            logging.info(f"A collection of {len(self)} entries is being edited, so it is now held as a list.")
            self._list = self._take_all()
        return self._list


def sorted_keys(hashes: np.ndarray) -> np.ndarray:
    """Each entry's hash above its position, so that one sort groups the entries and keeps their order."""
    keys = hashes.astype(np.uint64)
    keys <<= np.uint64(_POSITION_BITS)
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    return keys


def _hash(file_id: str) -> int:
    return crc32(file_id.encode(errors='surrogatepass'))


class LazyDict(MutableMapping[str, Any]):
    """Looks file ids up in an array from ``sorted_keys`` until it is edited."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys
        self._dict: dict[str, Any] | None = None

    @abstractmethod
    def _take_all(self) -> dict[str, Any]: ...

    def __setitem__(self, file_id: str, value: Any) -> None:
        self._edited()[file_id] = value

    def __delitem__(self, file_id: str) -> None:
        del self._edited()[file_id]

    def popitem(self) -> tuple[str, Any]:
        return self._edited().popitem()  # the last, where the base class would take the first

    def copy(self) -> dict[str, Any]:
        return dict(self)

    __copy__ = copy

    def __reversed__(self) -> Iterator[str]:
        return reversed(list(self))

    def __or__(self, other: Any) -> dict[str, Any]:
        return {**self, **other}

    def __ror__(self, other: Any) -> dict[str, Any]:
        return {**other, **self}

    def __repr__(self) -> str:
        return repr(dict(self))

    def _candidates(self, file_id: object) -> list[int]:
        """The positions whose ids have the same hash."""
        if not isinstance(file_id, str):
            return []
        lowest = _hash(file_id) << _POSITION_BITS
        first = self._keys.searchsorted(np.uint64(lowest))
        stop = self._keys.searchsorted(np.uint64(lowest + 2**_POSITION_BITS - 1), 'right')
        return [key - lowest for key in self._keys[first:stop].tolist()]

    def _edited(self) -> dict[str, Any]:
        if self._dict is None:
            self._dict = self._take_all()
        return self._dict


_FEWEST_BETWEEN_SWEEPS = 32


class _Tracked:
    __slots__ = ('copies', 'references', 'value')
    value: Any
    copies: list[list[Any]]
    references: int

    def lists(self) -> list[list[Any]]:
        parts = [self.value] if type(self.value) is list else self.value
        return [part for part in parts if type(part) is list]

    def count_references(self) -> int:
        return sys.getrefcount(self.value) + sum(map(sys.getrefcount, self.lists()))

    def is_needed(self) -> bool:
        return self.count_references() > self.references or self.lists() != self.copies


class EditTracker:
    """Keeps edits to plain lists, and to tuples with lists as fields, that are made on demand.

    A value is remembered while its reference counts show that someone could change it, and for good if they have.
    """

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make, self._until_sweep = make, _FEWEST_BETWEEN_SWEEPS
        self._tracked: dict[Hashable, _Tracked] = {}

    def get(self, key: Hashable) -> Any:
        """The value that is out already, or a new one."""
        self._until_sweep -= 1
        if self._until_sweep < 0:
            self._sweep()
        if (tracked := self._tracked.get(key)) is None:
            tracked = _Tracked()
            tracked.value = self._make(key)
            tracked.copies = [part.copy() for part in tracked.lists()]
            tracked.references = tracked.count_references()
            self._tracked[key] = tracked
        return tracked.value

    def take(self, key: Hashable) -> Any:
        """As ``get``, for a caller that keeps the value itself."""
        return tracked.value if (tracked := self._tracked.get(key)) else self._make(key)

    def _sweep(self) -> None:
        self._tracked = {key: tracked for key, tracked in list(self._tracked.items()) if tracked.is_needed()}
        self._until_sweep = max(_FEWEST_BETWEEN_SWEEPS, len(self._tracked))

    def __getstate__(self) -> dict[str, Any]:
        self._sweep()
        return vars(self)


class RowStore(Protocol):
    """Makes entries from a manifest's text."""

    @property
    def durations(self) -> np.ndarray:
        """One for each entry, NaN where there is none."""

    def item(self, position: int) -> dict[str, Any]:
        """The parsed row, not yet tokenised."""

    def entry(self, position: int) -> Any:
        """The collection's tuple."""


class StoredEntries(LazyList):
    """The ``data`` of a collection that keeps its manifests as text."""

    def __init__(self, stored: RowStore) -> None:
        super().__init__(len(stored.durations))
        self._stored, self._tracker = stored, EditTracker(stored.entry)

    def _entry(self, position: int) -> Any:
        return self._tracker.get(position)

    def _take_all(self) -> list[Any]:
        entries, self._tracker = list(map(self._tracker.take, range(len(self)))), EditTracker(self._stored.entry)
        return entries


def durations_of(entries: Any) -> Any:
    """The durations in a collection's ``data``, without making the entries if that can be helped. 0 if unknown."""
    if isinstance(entries, StoredEntries) and entries._list is None:
        durations = entries._stored.durations
        return np.nan_to_num(durations) if np.isnan(durations).any() else durations
    return [entry.duration or 0.0 for entry in entries]


def file_hashes(paths: Iterable[str]) -> list[int]:
    """A hash of each path's file id, alike in all processes. A member's segments get the member's."""
    if os.sep != '/':
        return [_hash(member_of(file_id_of(path))) for path in paths]
    names = [path[path.rfind('/') + 1 :] for path in paths]
    # The first branch is the usual case of file_id_of, several times faster.
    ids = [name[:dot] if (dot := name.rfind('.')) > 0 and name[0] != '.' else file_id_of(name) for name in names]
    ids = [member_of(file_id) if '-sub' in file_id else file_id for file_id in ids]
    try:
        return list(map(crc32, map(str.encode, ids)))
    except UnicodeEncodeError:
        return list(map(_hash, ids))


class FileIndex(LazyDict):
    """The ``mapping`` of such a collection. Ids that share a hash are told apart by their rows."""

    def __init__(self, stored: RowStore, keys: np.ndarray) -> None:
        super().__init__(keys)
        self._stored, self._tracker = stored, EditTracker(self._positions)

    def __getitem__(self, file_id: str) -> Any:
        return self._tracker.get(file_id) if self._dict is None else self._dict[file_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids if self._dict is None else self._dict)

    def __len__(self) -> int:
        return len(self._ids if self._dict is None else self._dict)

    def __bool__(self) -> bool:
        return len(self._keys if self._dict is None else self._dict) > 0

    @cached_property
    def _ids(self) -> list[str]:
        ids = dict.fromkeys(map(self._id_at, range(len(self._keys))))
        return [
            *ids,
            *(member for member in dict.fromkeys(map(member_of, ids)) if member not in ids and member in self),
        ]

    def _id_at(self, position: int) -> str:
        return str(file_id_of(self._stored.item(position)['audio_file']))

    def _positions(self, file_id: str) -> list[int]:
        candidates = self._candidates(member_of(file_id)) if isinstance(file_id, str) else []
        ids = {position: self._id_at(position) for position in candidates}
        own = [position for position in candidates if ids[position] == file_id]
        named = (position for position in candidates if ids[position] != file_id == member_of(ids[position]))
        if positions := with_segments(own, named, lambda position: self._stored.item(position)['offset']):
            return positions
        raise KeyError(file_id)

    def _take_all(self) -> dict[str, Any]:
        return {file_id: self._tracker.take(file_id) for file_id in self._ids}
