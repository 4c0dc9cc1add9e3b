# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A set that remembers having met something in eight bytes, since every row of a manifest may be a finding."""

from array import array
from bisect import bisect_left
from hashlib import blake2b

import numpy as np

_FEWEST_MERGED = 256


class DigestSet:
    """Holds 64-bit digests of tuples of strings and numbers: a sorted array, and a small set of recent ones."""

    def __init__(self) -> None:
        self._sorted = array('q')
        self._recent: set[int] = set()

    def __len__(self) -> int:
        return len(self._sorted) + len(self._recent)

    def add(self, key: tuple[object, ...]) -> bool:
        """Whether it is new."""
        digest = int.from_bytes(blake2b(ascii(key).encode(), digest_size=8).digest(), 'little', signed=True)
        at = bisect_left(self._sorted, digest)
        if digest in self._recent or (at < len(self._sorted) and self._sorted[at] == digest):
            return False
        self._recent.add(digest)
        if len(self._recent) > max(_FEWEST_MERGED, len(self._sorted) // 16):
            merged = self._sorted + array('q', self._recent)
            np.frombuffer(merged, np.int64).sort()
            self._sorted, self._recent = merged, set()
        return True
