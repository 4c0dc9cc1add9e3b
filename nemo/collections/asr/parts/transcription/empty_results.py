# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Results that hold the place of an input which could not be read. Their ``error`` says why."""

import copy
from typing import Any

import numpy as np
import torch

from nemo.collections.asr.parts.utils.rnnt_utils import Hypothesis

__all__ = ['EmptyList', 'EmptyText', 'empty_like']


class EmptyText(str):
    """For a model that returns strings."""

    error: str


class EmptyList(list[Any]):
    """For a model that returns a list for each input, such as its speakers' segments."""

    error: str


def empty_like(result: Any, error: str) -> Any:
    """A result of the same form with nothing in it, so that code which reads the others can read it too."""
    empty: Any
    if isinstance(result, Hypothesis):
        empty = copy.copy(result)
        vars(empty).update(_emptied(vars(result)), text='')
    elif isinstance(result, list):
        is_n_best = result and isinstance(result[0], Hypothesis)
        empty = EmptyList([empty_like(result[0], error)] if is_n_best else [])
    elif isinstance(result, str):
        empty = EmptyText()
    else:
        return _emptied(result)
    empty.error = error
    return empty


def _emptied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _emptied(part) for key, part in value.items()}
    if isinstance(value, torch.Tensor | np.ndarray):
        return copy.deepcopy(value[:0]) if value.ndim else 0
    return type(value)() if type(value) in (str, list, tuple, int, float) else None
