# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""For datasets that restart a source whenever it ends, and so would restart an empty one for ever."""

from collections.abc import Iterable

__all__ = ['Restarts']


class Restarts:
    """Tells a source that has ended from one that has nothing for this rank and DataLoader worker.

    Args:
        weights: Zero for each source that is never drawn from.
    """

    def __init__(self, weights: Iterable[float]) -> None:
        self._maybe_filled = {source for source, weight in enumerate(weights) if weight}
        self._just_restarted: set[int] = set()

    def note_item(self, source: int) -> None:
        """Records that the source gave an item."""
        self._just_restarted.discard(source)

    def note_end(self, source: int) -> None:
        """Records that the source ended. One that ends twice with no item in between is empty."""
        if source in self._just_restarted:
            self._maybe_filled.discard(source)
        self._just_restarted.add(source)

    @property
    def all_empty(self) -> bool:
        """Whether every source that can be drawn from is empty."""
        return not self._maybe_filled
