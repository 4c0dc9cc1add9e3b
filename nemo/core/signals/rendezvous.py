# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Brings all ranks to a halt together in code that has no collective of its own, such as a validation."""

import time

import torch

__all__ = ['Rendezvous']


_ATTEMPTS = 3
_POLL_SECONDS = 0.25
_GO, _ABANDONED = 'go', 'abandoned'


class Rendezvous:
    """A barrier in the process group's store, which any rank can call and which a rank can leave again.

    A rank that hasn't heard the call may be blocked in a collective with one that waits here. So a rank gives up after
    a while, does its next batch and tries again. An attempt has one outcome, which all ranks read.

    Args:
        name: The same on all ranks, and never used for another rendezvous.
    """

    def __init__(self, name: str, world_size: int) -> None:
        self._name, self._world_size = name, world_size
        self._store = torch.distributed.distributed_c10d._get_default_store()
        self._attempt, self._polled_at = 0, time.monotonic()

    def is_called(self) -> bool:
        """Whether a rank has come. The store serves all ranks, so it is asked only now and then."""
        if time.monotonic() - self._polled_at < _POLL_SECONDS:
            return False
        self._polled_at = time.monotonic()
        return bool(self._store.check([self._name]))

    def attend(self, seconds: float) -> bool:
        """Calls the others and waits. True on all ranks or on none, and False at once after a few attempts."""
        store = self._store
        while self._attempt < _ATTEMPTS and store.check([self._key('outcome')]):
            self._attempt += 1  # abandoned before this rank came
        if self._attempt == _ATTEMPTS:
            return False
        store.set(self._name, '1')
        deadline = time.monotonic() + seconds
        is_last = store.add(self._key('present'), 1) == self._world_size
        while not is_last and time.monotonic() < deadline and not store.check([self._key('outcome')]):
            time.sleep(_POLL_SECONDS / 5)
        outcome: bytes = store.compare_set(self._key('outcome'), '', _GO if is_last else _ABANDONED)
        if outcome.decode() != _GO:
            self._attempt += 1
        return outcome.decode() == _GO

    def _key(self, what: str) -> str:
        return f'{self._name}/{self._attempt}/{what}'
