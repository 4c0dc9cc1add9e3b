# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Restores the averages from the second file of an EMA pair."""

from typing import Any

import torch

from nemo.core.checkpoints.safe_load import read_data

__all__ = ['with_averages']


def with_averages(optimizer_states: list[Any], ema_path: str) -> list[dict[str, Any]]:
    """Builds the states for ``EMAOptimizer``, given those of the pair's first file.

    Both files hold the wrapped optimizers' states. Those are taken from the file that Lightning has loaded, and only
    tensors and numbers from this one. The averages were saved as parameters, which could not be swapped in place.
    """
    saved = read_data(ema_path).get('optimizer_states', [])
    if len(saved) != len(optimizer_states) or not all(map(_has_averages, saved)):
        raise ValueError(f"{ema_path} doesn't hold the averages for its checkpoint. Resume from another pair.")
    return [
        averages | {'opt': own['opt'] if 'ema' in own else own, 'ema': [one.detach() for one in averages['ema']]}
        for own, averages in zip(optimizer_states, saved, strict=True)
    ]


def _has_averages(state: dict[str, Any]) -> bool:
    return 'ema' in state and all(isinstance(average, torch.Tensor) for average in state['ema'])
