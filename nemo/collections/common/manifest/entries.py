# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A collection's ``data`` and ``mapping``, without a Python object for each manifest row.

Reading an object changes its reference count, so a forked DataLoader worker copies the page of each entry that it
reads. These containers make an entry when it is asked for, and turn into a list or a dict when they are edited.
"""

import operator
import os
import pickle
import sys
from abc import abstractmethod
from array import array
from collections import UserList
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping, MutableSequence
from functools import cached_property, total_ordering
from typing import Any, Protocol
from weakref import WeakValueDictionary
from zlib import crc32

import numpy as np

from nemo.collections.common.parts.preprocessing.manifest import file_id_of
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
    'pack',
    'sorted_keys',
    'wants_lists',
]


LISTS_VARIABLE = 'NEMO_MANIFEST_LISTS'
_SCALARS = frozenset({str, int, float, bool, type(None)})
_POSITION_BITS = 32


def wants_lists() -> bool:
    """Whether the user asks for collections of Python objects."""
    return os.environ.get(LISTS_VARIABLE, '0').lower() not in ('', '0', 'false')


def pack(collection: Any) -> None:
    """Packs a new collection's ``data`` and ``mapping``, where they can be read back unchanged."""
    if wants_lists():
        return
    entries, entry_type = collection.data, collection.OUTPUT_TYPE
    # An entry with a __dict__ may have more state than its fields.
    if set(map(type, entries)) == {entry_type} and hasattr(entry_type, '_fields') and not entry_type.__dictoffset__:
        records = _Records(entries, entry_type)
        collection.data = entries if records.share_containers else _PackedEntries(records)
    mapping = vars(collection).get('mapping')
    if type(mapping) is dict and set(map(type, mapping)) == {str}:
        records, hashes = _Records(mapping.items(), tuple), np.fromiter(map(_hash, mapping), np.uint32)
        collection.mapping = mapping if records.share_containers else _PackedMapping(records, hashes)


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


def _watched_type(base: type, mutators: str) -> type:
    """A subclass whose instances put themselves in their ``_edits`` when they change. Copies are of the base."""

    def noting(name: str) -> Callable[..., Any]:
        def mutate(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            getattr(self, '_edits', {})[id(self)] = self  # one made by type(x)(...) belongs to no entry
            return getattr(base, name)(self, *args, **kwargs)

        return mutate

    members = {name: noting(name) for name in f'__setitem__ __delitem__ clear pop {mutators}'.split()}
    members['__reduce_ex__'] = lambda self, _: (base, (base(self),))
    return type(f'Watched{base.__name__.title()}', (base,), {'__slots__': ('_edits', '__weakref__'), **members})


_WATCHED: dict[type, Any] = {
    list: _watched_type(list, '__iadd__ __imul__ append extend insert remove reverse sort'),
    dict: _watched_type(dict, '__ior__ popitem setdefault update'),
}


class _Records:
    """Tuples, pickled into one buffer. A tuple with anything but built-in values in it is kept as it is.

    ``collection[0].text_tokens.append(1)`` has to last. So a list or dict is handed out again for as long as it is
    alive, and an edit keeps it alive.
    """

    def __init__(self, records: Iterable[tuple[Any, ...]], record_type: type[tuple[Any, ...]]) -> None:
        self._type = record_type
        self._buffer, self._ends, containers = bytearray(), array('Q', [0]), array('Q')
        self._unpacked: dict[int, tuple[Any, ...]] = {}
        self._alive: MutableMapping[tuple[Any, ...], Any] = WeakValueDictionary()
        self._edits: dict[int, Any] = {}
        for position, record in enumerate(records):
            if False not in [_is_plain(value, containers) for value in record]:
                self._buffer += pickle.dumps(tuple(record), protocol=3)
            else:
                self._unpacked[position] = record
            self._ends.append(len(self._buffer))
        # Packing would part entries that have a list or dict in common.
        self.share_containers = not np.diff(np.sort(containers)).all()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def get(self, position: int) -> Any:
        if position in self._unpacked:
            return self._unpacked[position]
        values = pickle.loads(self._buffer[self._ends[position] : self._ends[position + 1]])
        return tuple.__new__(self._type, [self._watched(value, (position, at)) for at, value in enumerate(values)])

    def _watched(self, value: Any, place: tuple[Any, ...]) -> Any:
        if type(value) not in _WATCHED:
            return value
        if not _SCALARS.issuperset(map(type, value.values() if type(value) is dict else value)):
            for key in value if type(value) is dict else range(len(value)):
                value[key] = self._watched(value[key], (*place, key))
        watched = _WATCHED[type(value)](value)
        watched._edits = self._edits
        return self._alive.setdefault(place, watched)

    def __getstate__(self) -> dict[str, Any]:
        edited = {place[0] for place, value in self._alive.items() if id(value) in self._edits}
        unpacked = {position: self.get(position) for position in edited}
        return vars(self) | {'_unpacked': self._unpacked | unpacked, '_alive': None, '_edits': {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _alive=WeakValueDictionary())


def _is_plain(value: Any, containers: 'array[int]') -> bool:
    """Whether a pickled copy can stand in for the value. Notes the id of each list and dict."""
    if type(value) in _SCALARS:
        return bool(value == value)  # a NaN is found in a sequence only by its identity
    if type(value) not in _WATCHED:
        return type(value) is tuple and _SCALARS.issuperset(map(type, value))
    containers.append(id(value))
    if type(value) is dict:
        return _SCALARS.issuperset(map(type, value)) and all(_is_plain(part, containers) for part in value.values())
    return _SCALARS.issuperset(map(type, value)) or all(_is_plain(part, containers) for part in value)


class _PackedEntries(LazyList):
    def __init__(self, records: _Records) -> None:
        super().__init__(len(records))
        self._records = records

    def _entry(self, position: int) -> Any:
        return self._records.get(position)

    def _take_all(self) -> list[Any]:
        entries, self._records = list(self), _Records([], tuple)
        return entries


class _PackedMapping(LazyDict):
    def __init__(self, items: _Records, hashes: np.ndarray) -> None:
        super().__init__(sorted_keys(hashes))
        self._items = items

    def __getitem__(self, file_id: str) -> Any:
        return (dict(map(self._items.get, self._candidates(file_id))) if self._dict is None else self._dict)[file_id]

    def __iter__(self) -> Iterator[str]:
        return (self._items.get(at)[0] for at in range(len(self))) if self._dict is None else iter(self._dict)

    def __len__(self) -> int:
        return len(self._items if self._dict is None else self._dict)

    def _take_all(self) -> dict[str, Any]:
        return dict(map(self._items.get, range(len(self._items))))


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
    """A hash of each path's file id, alike in all processes."""
    if os.sep != '/':
        return [_hash(file_id_of(path)) for path in paths]
    names = [path[path.rfind('/') + 1 :] for path in paths]
    # The first branch is the usual case of file_id_of, several times faster.
    ids = [name[:dot] if (dot := name.rfind('.')) > 0 and name[0] != '.' else file_id_of(name) for name in names]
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
        return list(dict.fromkeys(map(self._id_at, range(len(self._keys)))))

    def _id_at(self, position: int) -> str:
        return str(file_id_of(self._stored.item(position)['audio_file']))

    def _positions(self, file_id: str) -> list[int]:
        if positions := [position for position in self._candidates(file_id) if self._id_at(position) == file_id]:
            return positions
        raise KeyError(file_id)

    def _take_all(self) -> dict[str, Any]:
        return {file_id: self._tracker.take(file_id) for file_id in self._ids}
