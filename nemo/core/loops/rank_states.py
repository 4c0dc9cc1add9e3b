# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A checkpoint entry that holds a state of each rank, and is put together without a collective.

Only rank 0's checkpoint is written, and rank 0 may be the only one that saves, as after an exception. So each rank
leaves its state in the process group's key-value store, where rank 0 waits for it for a limited time.
"""

import base64
import itertools
import json
import lzma
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loops.progress import _BaseProgress

from nemo.utils import logging

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Store

__all__ = ['RankState', 'RankStates', 'SavedStates']


RankState = dict[str, Any]
_VERSION = 1
_fits = itertools.count()  # on several ranks, which all take part in each


class SavedStates:
    """The entry of a checkpoint that was loaded."""

    def __init__(self, entry: dict[str, Any] | None) -> None:
        self.entry = entry or {}
        self._ranks: list[str | None] = self.entry['ranks'] if self.entry.get('version') == _VERSION else []

    @property
    def world_size(self) -> int:
        """The ranks of the job that saved it. 0 if there is no entry, or it has a later version."""
        return len(self._ranks)

    def of(self, rank: int) -> RankState | None:
        """A rank's state, if it is there."""
        packed = self._ranks[rank] if rank < self.world_size else None
        return None if packed is None else dict(json.loads(lzma.decompress(base64.b64decode(packed))))


class RankStates(_BaseProgress):
    """As an attribute of a loop, this is saved with the loop's progress. Stock NeMo passes over it on loading.

    Args:
        describe: Gives a name for the present point of the run, and this rank's state there.
    """

    seconds_to_wait, seconds_to_wait_after_an_error = 30.0, 2.0

    def __init__(self, trainer: Trainer, describe: Callable[[], tuple[str, RankState]]) -> None:
        self._trainer, self._fit = trainer, next(_fits) if trainer.world_size > 1 else 0
        self._describe: Callable[[], tuple[str, RankState]] | tuple[str, RankState] = describe
        self._own_key = ''
        self.unused: SavedStates | None = None  # a loaded entry, until the run has gone on from it

    def freeze(self) -> None:
        """Keeps the present state for any save after the run."""
        if callable(self._describe):
            self._describe = self._describe()

    def state_dict(self) -> dict[str, Any]:
        """On rank 0, the states of all ranks that save at this point too. On another rank, its own."""
        if self.unused is not None:
            return self.unused.entry
        point, state = self._describe() if callable(self._describe) else self._describe
        ranks: list[str | None] = [None] * self._trainer.world_size
        packed = lzma.compress(json.dumps(state).encode(), preset=1)
        ranks[self._trainer.global_rank] = own = base64.b64encode(packed).decode()
        if len(ranks) > 1 and torch.distributed.is_initialized():
            store = torch.distributed.distributed_c10d._get_default_store()
            keys = [f'nemo/rank_states/{self._fit}/{point}/{rank}' for rank in range(len(ranks))]
            if self._trainer.is_global_zero:
                ranks[1:] = self._await(store, keys[1:])
            else:
                self._leave(store, keys[self._trainer.global_rank], own)
        return {'version': _VERSION, 'ranks': ranks}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Has later saves hold the loaded entry, as they hold the loaded weights."""
        self.unused = SavedStates(state_dict)

    def _leave(self, store: 'Store', key: str, state: str) -> None:
        store.set(key, state)
        if self._own_key not in ('', key):
            store.delete_key(self._own_key)
        self._own_key = key

    def _await(self, store: 'Store', keys: list[str]) -> list[str | None]:
        seconds = self.seconds_to_wait_after_an_error if self._trainer.interrupted else self.seconds_to_wait
        deadline = time.monotonic() + seconds
        while not store.check(keys) and time.monotonic() < deadline:
            time.sleep(0.005)
        states = [store.get(key).decode() if store.check([key]) else None for key in keys]
        if missing := [rank for rank, state in enumerate(states, 1) if state is None]:
            logging.warning(
                f"Ranks {missing} didn't save at step {self._trainer.global_step}, so this checkpoint lacks their "
                "random streams and their places in the data."
            )
        return states
