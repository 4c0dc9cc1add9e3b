# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Makes the confidence measures and aggregations, which are local functions, pickle by their names."""

from collections.abc import Callable
from typing import Any

__all__ = ['Bank', 'picklable_bank']


Bank = dict[str, Callable[..., Any]]


def picklable_bank(make_bank: Callable[[], Bank]) -> Bank:
    """The bank that a module-level function makes, with entries that pickle."""
    return {name: _Entry(make_bank, name) for name in make_bank()}


class _Entry:
    def __init__(self, make_bank: Callable[[], Bank], name: str) -> None:
        self._origin, self._function = (make_bank, name), make_bank()[name]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._origin
