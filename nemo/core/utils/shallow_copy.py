# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Copies a loader, sampler or dataset with some attributes replaced, and without copying its data."""

import copy
from collections.abc import Mapping
from typing import TypeVar

__all__ = ['shallow_copy']


_Original = TypeVar('_Original')


def shallow_copy(original: _Original, attributes: Mapping[str, object], use_hooks: bool = False) -> _Original:
    """A copy of the same class. Attributes are set directly, since a DataLoader refuses a new sampler.

    Args:
        original: What to copy.
        attributes: The values in which the copy differs.
        use_hooks: Whether the class's ``__copy__`` or ``__getstate__`` runs. Lhotse's may serialise all it holds.
    """
    twin = copy.copy(original) if use_hooks else object.__new__(type(original))
    vars(twin).update(attributes if use_hooks else {**vars(original), **attributes})
    return twin
