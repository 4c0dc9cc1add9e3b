# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Picklable stand-ins for things that data sets hold. Workers that aren't forked get their data set by pickle."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar('Item')


def picklable_method(decorated: Any) -> Callable[..., Any]:
    """Hides a wrapt decorator, such as ``typecheck``, behind a plain method. wrapt's bound methods don't pickle."""

    @functools.wraps(decorated.__wrapped__)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return decorated.__get__(self, type(self))(*args, **kwargs)

    return method


class RestartedInCopies(Iterator[Item]):
    """An iterator whose copies start from the beginning, since a generator can't be pickled."""

    def __init__(self, iterable: Iterable[Item]) -> None:
        self._iterable, self._items = iterable, iter(iterable)

    def __next__(self) -> Item:
        return next(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._iterable,)
