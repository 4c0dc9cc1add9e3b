# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Cuts an epoch's order into batches as they are asked for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

__all__ = ['BatchSlices']


class BatchSlices(Sequence[np.ndarray]):
    """An array object for each batch would take more memory than the indices in it."""

    def __init__(self, indices: np.ndarray, batch_size: int) -> None:
        self._indices = np.ascontiguousarray(indices)  # a rank's stride would keep all ranks' indices alive
        self._starts = range(0, max(len(indices), 1), batch_size)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[one] for one in range(len(self))[index]]
        start = self._starts[index]
        return self._indices[start : start + self._starts.step]
