# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Undoes a Lhotse loader's split among ranks."""

from typing import TypeVar

from lhotse.dataset.sampling.base import CutSampler

Loader = TypeVar('Loader')


def unsplit(loader: Loader) -> Loader:
    """Makes a Lhotse loader yield every batch on this rank, in place. Any other loader does so already."""
    sampler = getattr(loader, 'sampler', None)
    if isinstance(sampler, CutSampler):
        sampler.rank, sampler.world_size = 0, 1
    return loader
