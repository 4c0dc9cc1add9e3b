# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Read-only numpy arrays that spawned workers share, as forked ones do."""

from typing import Any

import numpy as np

from nemo.core.utils.shared_bytes import SharedBytes, SharedBytesWriter


class SharedArray(np.ndarray):
    """Pickles as its place in the shared bytes. A slice or a result of it pickles as any array does."""

    _place: tuple[SharedBytes, Any, int, int] | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol) if self._place is None else (_array_at, self._place)


def shared_arrays(*arrays: np.ndarray) -> list[SharedArray]:
    """Copies of one-dimensional arrays, behind one file descriptor."""
    writer, places = SharedBytesWriter('nemo-index'), []
    for array in arrays:
        writer.write(bytes(-writer.size % 8))
        places.append((array.dtype, len(array), writer.size))
        writer.write(np.ascontiguousarray(array))
    content = writer.finish()
    return [_array_at(content, *place) for place in places]


def smallest_indices(indices: np.ndarray, bound: int) -> np.ndarray:
    """In four bytes each, if all below the bound fit."""
    return indices.astype(np.int32 if bound <= 2**31 else np.int64, copy=False)


def _array_at(content: SharedBytes, dtype: Any, count: int, offset: int) -> SharedArray:
    array = np.frombuffer(content.view, dtype, count, offset).view(SharedArray)
    array._place = content, dtype, count, offset
    return array
