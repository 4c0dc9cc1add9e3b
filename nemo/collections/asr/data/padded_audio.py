# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Pads a batch's audio in one copy, straight into the memory that the training process will read.

Padding each signal, stacking them and handing the stack over are three copies, each into fresh pages.
"""

import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import get_worker_info

from nemo.core.utils.shared_bytes import write_at

_NUMPY_TYPES = (torch.float32, torch.float64, torch.float16, torch.int16, torch.int32)


def padded_audio(signals: Sequence[Any], lengths: Sequence[Any]) -> torch.Tensor | None:
    """A new tensor, or None unless the signals are plain, mono, of one type and as long as they are said to be."""
    if not all(map(_is_plain, signals, lengths)) or len({signal.dtype for signal in signals}) != 1:
        return None
    width, size = max(map(len, signals)), signals[0].element_size()
    if not width or get_worker_info() is None or not _shares_by_descriptor():
        return torch.nn.utils.rnn.pad_sequence(list(signals), batch_first=True)
    storage = _shared_zeros(len(signals) * width * size)
    descriptor = storage._get_shared_fd()
    for row, signal in enumerate(signals):
        # Through the mapping, each page would cost a fault, and be cleared first.
        write_at(descriptor, signal.contiguous().numpy().view('uint8'), row * width * size)
    return torch.empty(0, dtype=signals[0].dtype).set_(storage, 0, (len(signals), width), (width, 1))


def _shared_zeros(size: int) -> Any:
    """A new file in memory. torch's own have all their pages reserved first, which is one more pass over them."""
    storages: Any = torch.UntypedStorage
    try:
        descriptor = os.memfd_create('nemo-batch')
    except (AttributeError, OSError):
        return storages._new_shared(size)
    try:
        os.ftruncate(descriptor, size)
        return storages._new_shared_fd_cpu(descriptor, size)  # which takes a descriptor of its own
    finally:
        os.close(descriptor)


def _is_plain(signal: Any, length: Any) -> bool:
    if type(signal) is not torch.Tensor or length is None or signal.requires_grad:
        return False
    return signal.shape == (int(length),) and signal.is_cpu and signal.dtype in _NUMPY_TYPES


def _shares_by_descriptor() -> bool:
    return sys.platform == 'linux' and bool(torch.multiprocessing.get_sharing_strategy() == 'file_descriptor')
