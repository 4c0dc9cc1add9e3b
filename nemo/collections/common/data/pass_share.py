# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The part of a map-style source that one rank and DataLoader worker reads in one pass."""

from typing import Any

from torch.utils.data import Dataset, Subset

__all__ = ['PassShare']


class PassShare(Subset[Any]):
    """Takes the source's place in its parent until the next pass, which must not take a share of this share."""

    @classmethod
    def whole(cls, source: Dataset[Any]) -> Dataset[Any]:
        """The source as it was before any pass."""
        return source.dataset if isinstance(source, cls) else source
