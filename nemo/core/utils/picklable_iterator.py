# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""An iterator that a dataset can hold and still be pickled for a spawned DataLoader worker."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

__all__ = ['RestartedInCopies']


T = TypeVar('T')


class RestartedInCopies(Iterator[T]):
    """An iterator whose copies start from the beginning, since a generator can't be pickled."""

    def __init__(self, iterable: Iterable[T]) -> None:
        self._iterable, self._items = iterable, iter(iterable)

    def __next__(self) -> T:
        return next(self._items)

    def __reduce__(self) -> tuple[type, tuple[Iterable[T]]]:
        return type(self), (self._iterable,)
