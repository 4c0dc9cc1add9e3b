# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Leaves a bad utterance out on the far side of the user's code, which was written for items that are never None."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset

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
    wrappers = list(_users_classes(loader.dataset))
    if wrappers or not hasattr(loader.collate_fn, 'drops_skipped'):
        loader.collate_fn = _CollateUsable(loader.collate_fn, loader.batch_sampler is not None, wrappers)


class _CollateUsable:
    """Has the attributes of the function that it wraps, since a callback may tune a collator through its loader."""

    drops_skipped = True

    def __init__(self, collate: Callable[[Any], Any], is_batched: bool, wrappers: list[type]) -> None:
        vars(self).update(_collate=collate, _is_batched=is_batched, _wrappers=wrappers)
        for wrapper in wrappers:  # here, so that it also happens in a worker that imports the class anew
            skip_outside_overrides(wrapper)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return _CollateUsable, (self._collate, self._is_batched, self._wrappers)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._collate, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._collate, name, value)

    def __call__(self, items: Any) -> Any:
        if self._is_batched and isinstance(items, list):
            items = [item for item in items if item is not None]
        return None if items is None or (isinstance(items, list) and not items) else self._collate(items)


def _users_classes(dataset: Any) -> Iterator[type]:
    """The outermost wrappers. torch's own wrappers pass None on."""
    if type(dataset) in (Subset, ConcatDataset):
        for part in getattr(dataset, 'datasets', None) or [dataset.dataset]:
            yield from _users_classes(part)
    elif _is_users(type(dataset)) and not hasattr(type(dataset), 'manifest_screen'):
        yield type(dataset)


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


def _is_a_batch(index: object) -> bool:
    return not isinstance(index, int | str | tuple) and isinstance(index, Iterable)


def _is_users(code: object) -> bool:
    return not str(getattr(code, '__module__', '')).startswith('nemo.')
