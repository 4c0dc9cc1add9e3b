# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Positions in a map-style loader, whose sampler runs in the rank's own process. Skipping a batch reads no audio."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader

from nemo.core.loops.positions.reader import Batches, Position, Reader, Run, until_exhausted

__all__ = ['SampledReader']


class SampledReader(Reader):
    """A position counts the sampler's batches. Its ``order`` is filled in when the pass begins."""

    def __init__(self, loader: DataLoader[Any], run: Run) -> None:
        super().__init__(loader, run)
        self._name = 'sampler' if loader.batch_sampler is None else 'batch_sampler'
        self.sampler: Any = getattr(loader, self._name)
        self._stand_in = _StandIn()  # persistent workers' iterator keeps it
        self._in_flight: deque[tuple[Any, Position]] = deque()  # sampled, and with the workers

    @abstractmethod
    def _sampled(self, position: Position) -> Callable[[], Batches]:
        """A function that stands in for ``iter(sampler)``. torch calls it twice when it starts workers."""

    def new_pass(self, number: int) -> Position:
        return {'pass': number, 'order': {}, 'batches': 0}

    def _read(self, position: Position) -> Batches:
        sampled = self._sampled(position)
        in_flight = self._in_flight = deque()

        def noted(batches: Batches) -> Iterator[Any]:
            for batch in batches:
                in_flight.append(batch)
                yield batch[0]

        self._stand_in.start = lambda: noted(sampled())
        loaded = self._start(position, **{self._name: self._stand_in})
        return ((batch, in_flight.popleft()[1]) for batch in loaded)

    def _recorded(self, sampler: Any, order: dict[str, Any]) -> Iterator[Any]:
        """``iter(sampler)``. Samplers draw their order from the random streams then, or at their first batch."""
        order['at_iter'] = self.run.streams.states()
        batches = iter(sampler)

        def from_first() -> Iterator[Any]:
            order['at_first_batch'] = self.run.streams.states()
            yield from until_exhausted(batches.__next__)

        return from_first()

    def _replayed(self, sampler: Any, order: dict[str, Any], skip: int) -> Iterator[Any]:
        """The batches of a recorded order but for the first so many."""
        streams = self.run.streams
        streams.restore(order.get('at_iter', {}))
        batches = iter(sampler)

        def from_first() -> Iterator[Any]:
            streams.restore(order.get('at_first_batch', {}))
            yield from until_exhausted(batches.__next__)

        rest = from_first()
        deque(islice(rest, skip), maxlen=0)
        return rest


class _StandIn:
    start: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.start()
