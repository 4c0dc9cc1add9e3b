# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Restores the caller's random streams after inference that built a Lhotse loader, which seeds them all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from lightning.fabric.utilities.seed import _collect_rng_states, _set_rng_states

__all__ = ['note_seeding', 'reseeding_undone']


_seedings = 0


def note_seeding() -> None:
    """Says that a loader was built which seeds the process, or would have but for a seed of the user's."""
    global _seedings
    _seedings += 1


@contextmanager
def reseeding_undone() -> Iterator[Callable[[], None]]:
    """Yields a function to call once the loader is built. If that was a seeding, the exit restores the streams.

    Otherwise they are left to advance, or a decoder that samples would repeat itself in the next call.
    """
    states = _collect_rng_states(include_cuda=torch.cuda.is_initialized())
    was_reseeded: bool | None = None
    seedings = _seedings

    def check() -> None:
        nonlocal was_reseeded
        was_reseeded = _seedings != seedings or not torch.get_rng_state().equal(states['torch'])

    try:
        yield check
    finally:
        if was_reseeded is None:
            check()
        if was_reseeded:
            _set_rng_states(states)
