# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Positions in an iterable-style loader, where each DataLoader worker has its own stream and its own *place* in it.

Workers read ahead, so each batch brings its worker's place along. A position holds the latest of each worker.
"""

import heapq
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from nemo.core.loops.positions.reader import Batches, Position, Reader, Run

__all__ = ['END', 'Place', 'WorkerPasses', 'WorkersReader']


Place = dict[str, Any]
END = 'the end of a pass'  # an item that only brings a place


class WorkerPasses(IterableDataset[Any]):
    """Stands in for a loader's dataset, in each worker or, without workers, in the rank's own process."""

    def __init__(self, dataset: Any, position: Position, run: Run, goes_on: bool) -> None:
        self.dataset, self._position, self._goes_on = dataset, position, goes_on
        self.run = replace(run, streams=None)  # type: ignore[arg-type]  # they don't pickle
        self.place: Place = {}
        self.worker = 0
        self._under_way: Iterator[Any] | None = None

    @abstractmethod
    def _items(self) -> Iterator[Any]:
        """The pass from ``place`` on, which it keeps up to date."""

    def next_place(self) -> Place:
        """The start of the next pass."""
        return {'pass': self.place['pass'] + 1, 'batches': 0}

    def __iter__(self) -> Iterator[Any]:
        if self._under_way is not None and self._goes_on:
            return self._under_way
        if self.place:
            self.place = self.next_place()
        else:
            self.worker = info.id if (info := get_worker_info()) else 0
            self.place = self._position['places'].get(str(self.worker)) or {
                'pass': self._position['pass'],
                'batches': 0,
            }
        self._under_way = self._to_the_end()
        return self._under_way

    def _to_the_end(self) -> Iterator[Any]:
        for item in self._items():
            if item is END:
                self._under_way = None
            yield item
        self._under_way = None


class WorkersReader(Reader):
    """Has the workers start from their places, and take their turns as they would have."""

    # Whether the next epoch also gets the batches that persistent workers have prepared. torch drops them.
    keeps_prefetched = True

    def __init__(self, loader: DataLoader[Any], run: Run) -> None:
        super().__init__(loader, run)
        self._passes: WorkerPasses | None = None
        self._under_way: Batches | None = None
        self._latest: Position = {}

    @abstractmethod
    def _new_passes(self, position: Position) -> WorkerPasses: ...

    def layout(self) -> dict[str, Any]:
        return {'ranks': self.run.world_size, 'workers': self.loader.num_workers, 'batch': self.loader.batch_size}

    def new_pass(self, number: int) -> Position:
        return {'pass': number, 'places': {}}

    def _read(self, position: Position) -> Batches:
        loader = self.loader
        is_kept = position.get('from_earlier_epoch') and loader.persistent_workers and self.keeps_prefetched
        if self._under_way is None or not is_kept:
            turn = 0
            if self._passes is None or (loader.num_workers and not loader.persistent_workers):
                self._passes, turn = self._new_passes(position), position.get('turn', 0)
            collate, init = _WithPlace(loader.collate_fn, self._passes), _InitWorker(loader.worker_init_fn)
            loaded = self._start(position, dataset=self._passes, collate_fn=collate, worker_init_fn=init)
            self._under_way = self._positioned(_in_turn(loaded, turn, max(loader.num_workers, 1)), position)
        return self._under_way

    def _positioned(self, loaded: Iterator[Any], position: Position) -> Batches:
        for batch, note in loaded:
            places = position['places'] | {str(note.worker): note.place}
            self._latest = position = position | {'places': places, 'turn': note.worker + 1}
            if not note.is_end:
                yield batch, position


@dataclass
class _Note:
    """Not a container, which pinning would take apart."""

    worker: int
    place: Place
    is_end: bool


@dataclass
class _WithPlace:
    collate: Callable[[Any], Any]
    passes: WorkerPasses

    def __call__(self, items: Any) -> tuple[Any, _Note]:
        passes, is_end = self.passes, items is END
        if not is_end:
            passes.place = passes.place | {'batches': passes.place['batches'] + 1}
        return None if is_end else self.collate(items), _Note(passes.worker, passes.place, is_end)


@dataclass
class _InitWorker:
    init: Callable[[int], None] | None

    def __call__(self, worker: int) -> None:
        info: Any = get_worker_info()
        object.__setattr__(info, 'dataset', info.dataset.dataset)  # what the user's code expects there
        if self.init is not None:
            self.init(worker)


def _in_turn(loaded: Iterator[Any], turn: int, workers: int) -> Iterator[Any]:
    """torch starts with worker 0. If it was a later one's turn, the first ones' batches are held back a round."""
    turn %= workers
    rounds = [int(worker < turn) for worker in range(workers)]
    held: list[tuple[int, int, Any]] = []
    for placed in loaded:
        worker = placed[1].worker
        heapq.heappush(held, (rounds[worker], worker, placed))
        rounds[worker] += 1
        if len(held) > turn:
            yield heapq.heappop(held)[2]
    while held:
        yield heapq.heappop(held)[2]
