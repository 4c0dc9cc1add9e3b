# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Records the collectives that a rank issues."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def recorded_collectives() -> Iterator[list[str]]:
    """Gives a list that, once the block has ended, names its collectives in order.

    The profiler sees them in the dispatcher, so those that C++ issues, as DDP does, are there too.
    """
    names: list[str] = []
    with torch.autograd.profiler.profile() as profile:
        yield names
    names += [event.name for event in profile.function_events if event.name.startswith('c10d::')]
