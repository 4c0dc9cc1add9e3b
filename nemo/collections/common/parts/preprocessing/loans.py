# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Keeps edits to values that are made on demand.

A list hands out its own elements, so ``collection[0].text_tokens.append(1)`` lasts. To do the same, a value is
remembered while anyone could still change it, and for good if they have.
"""

import sys
from collections.abc import Callable, Hashable
from typing import Any

_FEWEST_BETWEEN_SWEEPS = 32


class _Loan:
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


class Loans:
    """For lists, and for tuples with lists as fields."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make, self._until_sweep = make, _FEWEST_BETWEEN_SWEEPS
        self._open: dict[Hashable, _Loan] = {}

    def get(self, key: Hashable) -> Any:
        """The value that is out already, or a new one."""
        self._until_sweep -= 1
        if self._until_sweep < 0:
            self._sweep()
        if (loan := self._open.get(key)) is None:
            loan = _Loan()
            loan.value = self._make(key)
            loan.copies = [part.copy() for part in loan.lists()]
            loan.references = loan.count_references()
            self._open[key] = loan
        return loan.value

    def take(self, key: Hashable) -> Any:
        """As ``get``, for a caller that keeps the value itself."""
        return loan.value if (loan := self._open.get(key)) else self._make(key)

    def _sweep(self) -> None:
        self._open = {key: loan for key, loan in list(self._open.items()) if loan.is_needed()}
        self._until_sweep = max(_FEWEST_BETWEEN_SWEEPS, len(self._open))

    def __getstate__(self) -> dict[str, Any]:
        self._sweep()
        return vars(self)
