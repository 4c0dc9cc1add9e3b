# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""One epoch's training batches, as many on each rank as the fullest rank has."""

import pickle
from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import CombinedLoader
from typing_extensions import override

from nemo.collections.asr.parts.distributed.exchange import ranks_can_work_alone
from nemo.utils import logging, logging_mode


def numbers_by_rank(own: int, trainer: Trainer) -> list[int]:
    """Each rank's number, for one collective. All ranks must call."""
    if trainer.world_size == 1:
        return [own]
    numbers = torch.zeros(trainer.world_size, dtype=torch.int64, device=trainer.strategy.root_device)
    numbers[trainer.global_rank] = own
    torch.distributed.all_reduce(numbers)
    return numbers.tolist()


class StatesBeforeReadingAhead(CombinedLoader):
    """Has a checkpoint hold the loaders' ``state_dict`` as of the last step, or a resumed job would lose a batch."""

    _states_before_reading_ahead: bytes  # pickled, which is far quicker than a deep copy

    @override
    def _state_dicts(self) -> list[dict[str, Any]]:
        return list(pickle.loads(self._states_before_reading_ahead))


class AgreedBatches:
    """Stands in for Lightning's fetcher, and reads one batch ahead of it.

    Each step's gradient reduction needs all ranks, and the last step of an epoch has to be known as such before it
    runs, to end an accumulation. So before each step the ranks tell one another whether they have a batch for the
    next. A rank that has none repeats an old one, whose step must then be made to count for nothing.
    """

    def __init__(self, fetcher: Iterator[Any], trainer: Trainer) -> None:
        self._fetcher, self._trainer = fetcher, trainer
        self._read_ahead()
        self._spare = self._ahead
        self.first_rank_with_data = next((rank for rank, has in enumerate(self._ranks_with_data) if has), None)
        if not self.done and not all(self._ranks_with_data):
            lent = trainer.strategy.broadcast(self._ahead, src=self.first_rank_with_data or 0)
            self._spare = self._ahead or lent

    @property
    def next_is_filler(self) -> bool:
        """Whether this rank has run dry."""
        return self._ahead is None and not self.done

    def __next__(self) -> Any:
        if self.done:
            raise StopIteration
        self._spare = self._ahead or self._spare
        self._read_ahead()
        return self._spare

    def _read_ahead(self) -> None:
        if (loaders := self._trainer.fit_loop._combined_loader) is not None:
            vars(loaders)['_states_before_reading_ahead'] = pickle.dumps(CombinedLoader._state_dicts(loaders))
        self._ahead = self._next_own()
        self._ranks_with_data = numbers_by_rank(self._ahead is not None, self._trainer)
        self.done = not any(self._ranks_with_data)
        if not (self.done or all(self._ranks_with_data) or ranks_can_work_alone(self._trainer)):
            self.done = True
            logging.warning(
                "A rank has run out of data, and with a sharded model the epoch has to end there. Give the ranks "
                "equal shares, or the rest is not trained on.",
                mode=logging_mode.ONCE,
            )

    def _next_own(self) -> Any:
        while True:
            fetched = next(self._fetcher, None)
            # Lightning skips the step for a batch that is None, which one rank must not do alone.
            if fetched is None or fetched[0] is not None or self._trainer.world_size == 1:
                return fetched
