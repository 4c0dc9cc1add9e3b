# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Turns PyTorch's flight recorder on. Before torch 2.11 it is off, and a stall report can't name the rank."""

import os

import torch

__all__ = ['record_collectives', 'size_variable']


_OLD_NAME, _NEW_NAME = 'TORCH_NCCL_TRACE_BUFFER_SIZE', 'TORCH_FR_BUFFER_SIZE'
_ENTRIES = 2000  # the default of later releases


def size_variable() -> str:
    """The variable that sets its size. torch 2.8 added the new name, and warns of the old one."""
    return _NEW_NAME if torch.__version__ >= '2.8.0' else _OLD_NAME  # a 2.8.0a0 may still lack it


def record_collectives() -> None:
    """Call it before the process group starts, which is when torch reads the variable."""
    if _OLD_NAME not in os.environ and _NEW_NAME not in os.environ:
        os.environ[size_variable()] = str(_ENTRIES)
