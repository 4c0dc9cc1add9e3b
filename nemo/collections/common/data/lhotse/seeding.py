# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Seeds a process from a Lhotse loader's config, unless the user has seeded it."""

import os
import random

import torch
from lhotse.utils import fix_random_seed

from nemo.core.utils.reseeding import note_seeding

__all__ = ['seed_rank', 'seed_unless_seeded']


_own_seed: int | None = None  # the last one that was set here
_is_shared = False  # whether other ranks have it too


def seed_unless_seeded(seed: int) -> None:
    """Makes a run that sets no seed repeatable from the config's."""
    global _own_seed, _is_shared
    note_seeding()
    if not _user_has_seeded():
        fix_random_seed(seed)
        _own_seed, _is_shared = seed, True


def seed_rank(rank: int) -> None:
    """Moves a seed that came from a config to one of this rank's own. Rank 0 keeps it, and a user's seed stays."""
    global _is_shared
    if rank and _is_shared and _own_seed == torch.initial_seed() and not _user_has_seeded():
        seed_unless_seeded(random.Random(f'{_own_seed} {rank}').getrandbits(31))
        _is_shared = False


def _user_has_seeded() -> bool:
    # torch doesn't record who seeded it, but a seed of its own choice has 53 bits or more.
    seed = torch.initial_seed()
    return 'PL_GLOBAL_SEED' in os.environ or (seed < 2**32 and seed != _own_seed)
