# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""For data sets that restart a source whenever it ends, and so would restart an empty one for ever."""

from collections.abc import Iterable


class Restarts:
    """Tells a source that has ended from one that has nothing for this rank and worker.

    Args:
        weights: Zero for each source that is never drawn from.
    """

    def __init__(self, weights: Iterable[float]) -> None:
        self._maybe_filled = {source for source, weight in enumerate(weights) if weight}
        self._just_restarted: set[int] = set()

    def note_item(self, source: int) -> None:
        """The source gave an item."""
        self._just_restarted.discard(source)

    def note_end(self, source: int) -> None:
        """The source ended, and is restarted."""
        if source in self._just_restarted:
            self._maybe_filled.discard(source)
        self._just_restarted.add(source)

    @property
    def all_empty(self) -> bool:
        """Whether restarting is of no use."""
        return not self._maybe_filled
