# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Positional tables for inputs of any length, on ranks that don't wait for one another.

The table is a buffer, and DDP broadcasts buffers: if it grew on one rank alone, the next broadcast would abort or
overwrite other buffers. So in a process group it grows only where all ranks agree on a length, which is in training.
Any other forward that needs a longer one gets its own.
"""

from typing import Any

import torch

__all__ = ['in_process_group', 'must_keep_table', 'table_for']


def in_process_group() -> bool:
    """Whether there may be other ranks."""
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def must_keep_table(encoder: Any) -> bool:
    """Whether this forward has to leave the encoder's table as it is, and issue no collective."""
    return in_process_group() and not (encoder.sync_max_audio_length and encoder.training and torch.is_grad_enabled())


def table_for(encoding: Any, length: int) -> torch.Tensor:
    """The encoding's table, or if that is too short, a longer one that isn't kept."""
    table: torch.Tensor = encoding.pe
    if in_process_group():
        encoding.extend_pe(length, table.device, table.dtype)
        if encoding.pe is not table:
            table, encoding.pe = encoding.pe, table
    return table
