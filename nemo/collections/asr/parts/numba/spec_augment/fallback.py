# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Applies the SpecAugment kernel's masks with PyTorch, where that kernel can't run."""

from functools import partial
from typing import Any

import torch
from numba import cuda

from nemo.core.utils.numba_guard import kernels_can_run
from nemo.utils import logging, logging_mode

__all__ = ['Masks', 'kernel_can_serve', 'mask_with_torch']


_MOST_FRAMES = 65535  # frames are the grid's second dimension

Masks = tuple[torch.Tensor, torch.Tensor]  # starts and widths, each [batch, masks]


def kernel_can_serve(kernel: Any, x: torch.Tensor, x_len: torch.Tensor) -> bool:
    """Whether the kernel can be launched on this spectrogram. If not, warns once for each cause."""
    if x.shape[2] > _MOST_FRAMES or x.dtype == torch.bfloat16:  # numba has no array type for bfloat16
        reason = f"its numba kernel takes neither bfloat16 nor more than {_MOST_FRAMES} frames"
        logging.warning(f"Applying SpecAugment's masks with PyTorch: {reason}.", mode=logging_mode.ONCE)
        return False
    dtype = torch.promote_types(x.dtype, torch.float32)
    return kernels_can_run((kernel, x.device, dtype), partial(_trial, kernel, x_len.new_ones(1), x, dtype))


def mask_with_torch(x: torch.Tensor, x_len: torch.Tensor, bands: Masks, spans: Masks, value: float) -> torch.Tensor:
    """Masks bands of frequencies and spans of time in ``x``, in place, exactly as the kernel does."""
    frames = _covered(*spans, x.shape[2]) & (torch.arange(x.shape[2], device=x.device) < x_len[:, None])
    return x.masked_fill_(_covered(*bands, x.shape[1])[:, :, None] | frames[:, None, :], value)


def _covered(starts: torch.Tensor, widths: torch.Tensor, size: int) -> torch.Tensor:
    offsets = torch.arange(size, device=starts.device) - starts[:, :, None]
    return ((offsets >= 0) & (offsets < widths[:, :, None])).any(dim=1)


def _trial(kernel: Any, length: torch.Tensor, like: torch.Tensor, dtype: torch.dtype) -> None:
    x, ones = like.new_ones(1, 2, 2, dtype=dtype), like.new_ones(1, 1, dtype=torch.long)
    handle = torch.cuda.current_stream(like.device).cuda_stream
    kernel[(2, 2), 1, cuda.external_stream(handle), 0](x, length, ones, ones, ones - 1, ones, 0.0)
    if x.tolist() != [[[0, 1], [0, 0]]]:
        raise ArithmeticError("the SpecAugment kernel's result is wrong")
