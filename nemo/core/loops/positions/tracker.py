# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Follows a training loader to the last batch that was trained on, however far Lightning has read ahead."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from lightning.fabric.utilities.types import _Stateful
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DataLoader
from typing_extensions import override

from nemo.core.loops.positions.endless import EndlessCutsReader, MixedSetsReader
from nemo.core.loops.positions.lhotse import LhotseReader
from nemo.core.loops.positions.lhotse_workers import LhotseWorkersReader
from nemo.core.loops.positions.plain import PlainReader
from nemo.core.loops.positions.reader import Batches, Position, Reader, Run
from nemo.core.loops.positions.tarred import TarredReader
from nemo.core.utils.random_streams import StreamStates

__all__ = ['ThroughTracker', 'Tracker', 'reader_for']


_READERS: tuple[type[Reader], ...] = (
    LhotseReader,
    LhotseWorkersReader,
    EndlessCutsReader,
    MixedSetsReader,
    TarredReader,
    PlainReader,
)


def reader_for(loaders: list[Any], run: Run) -> Reader | None:
    """None for several loaders, and for one that keeps its own state or iterates in a way of its own."""
    loader = loaders[0]
    is_plain = isinstance(loader, DataLoader) and type(loader).__iter__ is DataLoader.__iter__
    if len(loaders) > 1 or not is_plain or isinstance(loader, _Stateful) or not getattr(loader, 'in_order', True):
        return None
    return next((reader(loader, run) for reader in _READERS if reader.reads(loader)), None)


class Tracker:
    """Stands in for the loader when Lightning iterates it."""

    def __init__(self, reader: Reader, first_pass: int) -> None:
        self.reader = reader
        self.taken = reader.new_pass(first_pass)  # after the last batch that was trained on
        self._before_last: Position | None = None
        self.is_paused = False  # Lightning starts a loader before a resumed job is ready for that
        self._start: Position | None = self.taken
        self._is_exhausted = False
        self._ahead: deque[tuple[int, Position, bool]] = deque(maxlen=1024)
        # Without workers, augmentors draw from the model's streams, and for a batch that is read ahead they have.
        self._draws_ahead: deque[tuple[int, StreamStates]] = deque(maxlen=3)
        self._draws_to_repeat: list[StreamStates] = []

    def __len__(self) -> int:
        return len(self.reader.loader)

    def __iter__(self) -> Iterator[Any]:
        if self.is_paused:
            return iter(())
        self.taken, self._start, self._is_exhausted = self.next_epoch(), None, False
        self._before_last = None
        self._ahead.clear()
        self._draws_ahead.clear()
        return self._noted(self.reader.epoch(self.taken))

    def start_at(self, position: Position, draws_ahead: list[StreamStates]) -> None:
        """Sets where the next iteration starts."""
        self.taken, self._start, self._draws_to_repeat, self.is_paused = position, position, draws_ahead, False

    def next_epoch(self) -> Position:
        """Where the next iteration starts."""
        return self._start or self.reader.after_epoch(self.taken, self._is_exhausted)

    def draws_ahead(self) -> list[StreamStates]:
        """The random streams before each batch that is loaded, but not yet trained on."""
        return [states for _, states in self._draws_ahead]

    def before_last_batch(self) -> Position | None:
        """If the rank has run out of data, the position of the batch that its idle steps repeat."""
        has_run_out = self._is_exhausted and not any(is_real for *_, is_real in self._ahead)
        return self._before_last if has_run_out else None

    def take(self, index: int) -> bool:
        """Notes that a step has got the batch of this index. False if the step only stands in for a missing batch."""
        is_real = False
        while self._ahead and self._ahead[0][0] <= index:
            self._before_last = self.taken
            _, self.taken, is_real = self._ahead.popleft()
        while self._draws_ahead and self._draws_ahead[0][0] <= index:
            self._draws_ahead.popleft()
        return is_real

    def _noted(self, batches: Batches) -> Iterator[Any]:
        streams, index = self.reader.run.streams, 0
        while True:
            if self._draws_to_repeat:
                streams.restore(self._draws_to_repeat.pop(0))
            states = None if self.reader.loader.num_workers else streams.states()
            if (loaded := next(batches, None)) is None:
                self._is_exhausted = True
                return
            self._ahead.append((index, loaded[1], loaded[0] is not None))
            if states is not None:
                self._draws_ahead.append((index, states))
            index += 1
            yield loaded[0]


class ThroughTracker(CombinedLoader):
    """Iterates the tracker, and shows the loader to everyone else."""

    tracker: Tracker

    @override
    def __iter__(self) -> 'ThroughTracker':
        loaders = self._flattened
        if len(loaders) == 1 and loaders[0] is self.tracker.reader.loader:
            self._flattened = [self.tracker]
        try:
            return super().__iter__()
        finally:
            self._flattened = loaders
