# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A collection's ``data``: reads like a list of entries, and turns into one when it is edited."""

import operator
from collections import UserList
from collections.abc import Iterator, MutableSequence
from typing import Any

import numpy as np

from nemo.collections.common.parts.preprocessing.loans import Loans
from nemo.collections.common.parts.preprocessing.stored_rows import StoredRows
from nemo.utils import logging


class StoredEntries(MutableSequence[Any]):
    """Slices, sums and copies are lists."""

    def __init__(self, stored: StoredRows) -> None:
        self._stored, self._loans = stored, Loans(stored.entry)
        self._list: list[Any] | None = None

    def __len__(self) -> int:
        return len(self._stored.rows if self._list is None else self._list)

    def __getitem__(self, index: Any) -> Any:
        if self._list is not None:
            return self._list[index]
        chosen = range(len(self))[index]
        return list(map(self._loans.get, chosen)) if isinstance(chosen, range) else self._loans.get(chosen)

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
        """As a list's."""
        self._edited().insert(index, value)

    def sort(self, **options: Any) -> None:
        """As a list's."""
        self._edited().sort(**options)

    def clear(self) -> None:
        """As a list's."""
        self._list = []

    def copy(self) -> list[Any]:
        """As a list's."""
        return list(self)

    __copy__ = copy

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | UserList | StoredEntries):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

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
            self._list = list(map(self._loans.take, range(len(self))))
            self._loans = Loans(self._stored.entry)
        return self._list


def durations_of(entries: Any) -> Any:
    """The durations in a collection's ``data``, without making the entries if that can be helped. 0 if unknown."""
    if isinstance(entries, StoredEntries) and entries._list is None:
        durations = entries._stored.durations
        return np.nan_to_num(durations) if np.isnan(durations).any() else durations
    return [entry.duration or 0.0 for entry in entries]
