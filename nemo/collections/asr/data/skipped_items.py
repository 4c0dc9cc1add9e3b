# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Leaves a bad utterance out on the far side of the user's code, which was written for items that are never None."""

import functools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from torch.utils.data import DataLoader, Dataset

_ITEM_METHODS = ('__getitem__', '_process_sample', '_build_sample')
_is_inside_a_getter: ContextVar[bool] = ContextVar('_is_inside_a_getter', default=False)


class _Skipped(Exception):
    """Passes through the overrides and wrappers between the check and the outermost call."""


def skip_outside_overrides(dataset_class: type) -> None:
    """Applies to the class's methods that make an item, also those that it has from a mixin."""
    for name in _ITEM_METHODS:
        method = getattr(dataset_class, name, None)
        if method not in (None, Dataset.__getitem__) and not hasattr(method, 'skips_outside'):
            setattr(dataset_class, name, _skipping_outside(name, method))


def skip_outside_wrappers(loader: DataLoader[Any]) -> None:
    """For a map-style loader whose data set or collate function is the user's own."""
    dataset, collate = loader.dataset, loader.collate_fn
    if _is_users(type(dataset)) and not hasattr(dataset, '__getitems__') and hasattr(dataset, '__dict__'):
        vars(dataset)['__getitems__'] = functools.partial(_items, dataset)  # which a DataLoader prefers
    if not hasattr(collate, 'drops_skipped'):
        loader.collate_fn = _CollateUsable(collate, is_batched=loader.batch_sampler is not None)


def item_or_none(dataset: Any, index: object) -> Any:
    """``dataset[index]``, or None if the utterance is left out."""
    return _outermost(type(dataset).__getitem__, dataset, index)


class _CollateUsable:
    """Has the attributes of the function that it wraps, since a callback may tune a collator through its loader."""

    drops_skipped = True

    def __init__(self, collate: Callable[[Any], Any], is_batched: bool) -> None:
        vars(self).update(_collate=collate, _is_batched=is_batched)

    def __getattr__(self, name: str) -> Any:
        if name == '_collate' or name.startswith('__'):
            raise AttributeError(name)
        return getattr(self._collate, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._collate, name, value)

    def __call__(self, items: Any) -> Any:
        if self._is_batched and isinstance(items, list):
            items = [item for item in items if item is not None]
        return None if items is None or (isinstance(items, list) and not items) else self._collate(items)


def _skipping_outside(name: str, method: Any) -> Callable[..., Any]:
    is_nemos = not _is_users(method)

    @functools.wraps(method)
    def get(dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if name == '__getitem__' and args and _is_a_batch(args[0]):
            token = _is_inside_a_getter.set(False)  # each item is left out by itself
            try:
                items = method(dataset, *args, **kwargs)
            finally:
                _is_inside_a_getter.reset(token)
            return [item for item in items if item is not None] if isinstance(items, list) else items
        if not _is_inside_a_getter.get():
            return _outermost(method, dataset, *args, **kwargs)
        if (item := method(dataset, *args, **kwargs)) is None and is_nemos:
            raise _Skipped
        return item

    vars(get)['skips_outside'] = True
    return get


def _outermost(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    token = _is_inside_a_getter.set(True)
    try:
        return method(*args, **kwargs)
    except _Skipped:
        return None
    finally:
        _is_inside_a_getter.reset(token)


def _items(dataset: Any, indices: Iterable[object]) -> list[Any]:
    return [item_or_none(dataset, index) for index in indices]


def _is_a_batch(index: object) -> bool:
    return not isinstance(index, int | str | tuple) and isinstance(index, Iterable)


def _is_users(code: object) -> bool:
    return not str(getattr(code, '__module__', '')).startswith('nemo.')
