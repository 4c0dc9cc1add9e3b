# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds the score with which a checkpoint on disk was saved."""

import copy
import math
import os
import re
from typing import Any

from lightning.pytorch.callbacks import ModelCheckpoint

from nemo.core.checkpoints.safe_load import read_data_or_empty

__all__ = ['is_last', 'own_score', 'read_score', 'saved_scores']


_NUMBER = r' *([-+]?(?:nan|inf|\d+(?:\.\d+)?(?:e[-+]\d+)?))'


def is_last(path: str | os.PathLike[str]) -> bool:
    """Whether the path names a ``-last`` checkpoint, which gets a version number if its name is taken."""
    return re.search(r'(^|-)last(-v\d+)?(\.ckpt)?$', os.path.basename(path)) is not None


def read_score(callback: ModelCheckpoint, path: str) -> float | None:
    """Reads the score of a top-k checkpoint named after the monitored metric. NaN is the worst, as in Lightning."""
    pattern = re.escape(f'{callback.monitor}{callback.CHECKPOINT_EQUALS_CHAR}') + _NUMBER
    name = os.path.basename(path)
    match = re.search(rf'(?<!\w){pattern}', name) or re.search(pattern, name)
    if match is None or is_last(path):
        return None
    exact = own_score(callback, path, read_data_or_empty(path))  # names are rounded
    score = float(match[1] if exact is None else exact)
    if math.isnan(score):
        return math.inf if callback.mode == 'min' else -math.inf
    return score


def saved_scores(callback: ModelCheckpoint, checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The top-k list that the callback put into a checkpoint, by file name, since the folder may have moved."""
    state = checkpoint.get('callbacks', {}).get(callback.state_key, {})
    # Copied, since a tensor that was read keeps its whole file mapped.
    return {os.path.basename(path): copy.deepcopy(score) for path, score in state.get('best_k_models', {}).items()}


def own_score(callback: ModelCheckpoint, path: str, checkpoint: dict[str, Any]) -> Any:
    """The exact score that a top-k checkpoint lists for itself. None for any other file, or a renamed copy."""
    return saved_scores(callback, checkpoint).get(os.path.basename(path))
