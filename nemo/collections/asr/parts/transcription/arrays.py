# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Does for an array of samples what the readers do for a file."""

from collections.abc import Iterable
from typing import Any

import torch

__all__ = ['as_floats', 'selected_channels']


def as_floats(samples: torch.Tensor) -> torch.Tensor:
    """Scales PCM to [-1, 1). No audio format has 64-bit integers, so their scale is unknown and they stay."""
    if samples.dtype not in (torch.uint8, torch.int8, torch.int16, torch.int32):
        return samples
    full_scale = 2.0 ** (torch.iinfo(samples.dtype).bits - 1)
    return samples.float() / full_scale - (1 if samples.dtype == torch.uint8 else 0)


def selected_channels(samples: torch.Tensor, selector: Any) -> torch.Tensor:
    """Applies a ``channel_selector`` to audio of shape [time, channels], on whichever device it is."""
    if selector is None or samples.ndim != 2:
        return samples
    length, channels = samples.shape
    if channels > length:
        raise ValueError(f"channel_selector needs an array of shape [time, channels], and got {[length, channels]}.")
    if isinstance(selector, str) and selector == 'average':
        return samples.mean(dim=1)
    indices = list(selector) if isinstance(selector, Iterable) else [selector]
    if not indices or not all(index in range(-channels, channels) for index in indices):
        raise ValueError(
            f"channel_selector is {selector!r}, for an array of {channels} channels. Set it to 'average', or to "
            "indices that start at 0."
        )
    return samples[:, indices].squeeze(1)
