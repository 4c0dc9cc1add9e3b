# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What the readers of all kinds of loader share.

A *pass* is one trip through a loader's data. An epoch is a pass, unless ``limit_train_batches`` cuts it short. A
*position* is a dict of plain types from which a pass can go on: its number, what decides its order, and how far it is.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.utilities.combined_loader import _shutdown_workers_and_reset_iterator
from torch.utils.data import DataLoader

from nemo.core.utils.random_streams import RandomStreams, mixed_seed

__all__ = ['Batches', 'Position', 'Reader', 'Run', 'until_exhausted']


Position = dict[str, Any]
Batches = Iterator[tuple[Any, Position]]


def until_exhausted(next_batch: Callable[[], Any]) -> Iterator[Any]:
    """The rest of a pass. A loop over a Lhotse sampler, which is its own iterator, would start it again."""
    while True:
        try:
            yield next_batch()
        except StopIteration:
            return


@dataclass
class Run:
    """What a reader knows of the run, which may span many jobs."""

    rank: int
    world_size: int
    streams: RandomStreams
    seed: int  # follows the user's, if there is one
    first_ranks_seed: int  # this and the next are rank 0's, if the ranks share an order
    true_random_seed: int
    limits_epochs: bool = False
    resumed_at: int | None = None  # the step, in a job that was resumed


class Reader(ABC):
    """Iterates a loader, and gives the position after each batch. The loader is left as it was."""

    # Whether a pass that an epoch has cut short goes on in the next epoch.
    goes_on = False
    # Whether such an epoch, if the pass ends in it, goes on with the next pass.
    fills_epochs = True
    # Whether the ranks each sample all batches, and so need the same seeds.
    shares_order = False

    def __init__(self, loader: DataLoader[Any], run: Run) -> None:
        self.loader, self.run = loader, run
        self._has_started = False

    @classmethod
    @abstractmethod
    def reads(cls, loader: DataLoader[Any]) -> bool:
        """Whether the loader is of this class's kind."""

    @abstractmethod
    def _read(self, position: Position) -> Batches:
        """Starts the loader at once, and gives the rest of the pass."""

    def data(self) -> Any:
        """A fingerprint of the data."""
        return None

    def layout(self) -> dict[str, Any]:
        """The settings that turn an order into this rank's batches."""
        return {}

    def can_replay(self, position: Position) -> bool:
        """Whether, given the same data and layout, the pass can go on with the very batches that were to come."""
        return True

    def rest_of(self, position: Position, layout: dict[str, Any]) -> Position | None:
        """A position that gives what a job with that layout hadn't trained on. None if that isn't known."""
        return None

    def in_new_order(self, batches: int) -> Position | None:
        """A position for an epoch that has had so many unknown batches. None if as many must be read and dropped."""
        return None

    def batches_left(self, position: Position) -> int | None:
        """How many batches the pass has left, if the Trainer plans its epoch by that."""
        return None

    def new_pass(self, number: int) -> Position:
        """The start of a pass."""
        return {'pass': number}

    def next_pass(self, position: Position) -> Position:
        """The start of the pass after this one."""
        return self.new_pass(position['pass'] + 1)

    def after_epoch(self, position: Position, is_exhausted: bool) -> Position:
        """Where the next epoch starts."""
        if self.goes_on and not is_exhausted:
            return position | {'from_earlier_epoch': True}
        return self.next_pass(position)

    def epoch(self, position: Position) -> Batches:
        """Starts the loader at once, and gives batches for as long as the epoch may last."""
        return self._with_next_pass(self._read(position), position)

    def release(self) -> None:
        """Undoes any change to the loader's samplers and datasets, and ends the workers that have stand-ins."""
        _shutdown_workers_and_reset_iterator(self.loader)

    def _with_next_pass(self, batches: Batches, position: Position) -> Batches:
        goes_on = position.get('from_earlier_epoch', False)
        for batch, position in batches:
            goes_on = goes_on and self.fills_epochs
            yield batch, position | {'from_earlier_epoch': goes_on}
        if goes_on:
            yield from until_exhausted(self._read(self.next_pass(position) | {'in_mid_epoch': True}).__next__)

    def _start(self, position: Position, **stand_ins: object) -> Iterator[Any]:
        """``iter(loader)``, for which the loader has these attributes."""
        # A start draws the workers' seed. Where an uninterrupted epoch has none, the model's draws must not shift.
        is_first, self._has_started = not self._has_started, True
        has_persisted = is_first and self.run.resumed_at is not None and self.loader.persistent_workers
        if stand_ins and self.loader._iterator is not None and is_first:
            _shutdown_workers_and_reset_iterator(self.loader)  # the user has looked at a batch, say
            has_persisted = True
        if position.pop('in_mid_epoch', False) or has_persisted:
            seed = mixed_seed(self.run.seed, self.run.rank, position['pass'], self.run.resumed_at)
            stand_ins['generator'] = torch.Generator().manual_seed(seed)
        attributes = vars(self.loader)
        own = {name: attributes[name] for name in stand_ins}
        attributes.update(stand_ins)
        try:
            return iter(self.loader)
        finally:
            attributes.update(own)
