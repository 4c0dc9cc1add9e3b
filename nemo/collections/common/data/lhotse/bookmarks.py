# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Lets the untarred manifests behind a Lhotse sampler start where an earlier job had read to."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from lhotse.dataset.sampling.base import CutSampler
from lhotse.lazy import LazyJsonlIterator, LazyManifestIterator

from nemo.collections.common.data.lhotse.nemo_adapters import LazyNeMoIterator
from nemo.collections.common.data.lhotse.sampler_graph import stages

__all__ = ['Bookmarks']


class Bookmarks:
    """Counts the rows read of each manifest, until ``remove()``."""

    def __init__(self, sampler: CutSampler) -> None:
        # Extra fields come line by line from another file, which would be out of step.
        kinds = LazyNeMoIterator, LazyManifestIterator
        readers = (one for one in stages(sampler) if type(one) in kinds and not getattr(one, 'extra_fields', None))
        self._readers = [one for one in dict.fromkeys(readers) if isinstance(one.source, LazyJsonlIterator)]
        self._marked = [_Marked(reader.source) for reader in self._readers]
        for reader, marked in zip(self._readers, self._marked, strict=True):
            reader.source = marked

    def rows(self) -> list[int]:
        """How far each manifest has been read."""
        return [marked.row for marked in self._marked]

    def start_at(self, rows: list[int] | None, wraps: bool) -> None:
        """Sets where the passes start from now on. If they wrap, they go on from the top to that row."""
        for marked, row in zip(self._marked, rows or [0] * len(self._marked), strict=True):
            marked.start, marked.row, marked.wraps = row, row, wraps

    def remove(self) -> None:
        """Gives the readers their own sources back."""
        for reader, marked in zip(self._readers, self._marked, strict=True):
            reader.source = marked.source


class _Marked:
    def __init__(self, source: LazyJsonlIterator) -> None:
        self.source, self.path = source, source.path
        self.start, self.row, self.wraps = 0, 0, False

    def __iter__(self) -> Iterator[Any]:
        start = self.start
        for first, end in [(start, None), (0, start)] if start and self.wraps else [(start, None)]:
            for self.row, row in enumerate(islice(self.source, first, end), first + 1):  # noqa: B020
                yield row

    def __len__(self) -> int:
        return len(self.source)
