# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Where each tensor is meant to be, and what the rank has spent on waiting for its device and its peers."""

import os
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum

import torch


class Place(Enum):
    HOST = 'host'
    DEVICE = 'device'
    # C++ code that makes a tensor "on the same device" can't be told from code that asks for the CPU. Such a tensor
    # is undecided until device data is written to it. That can hide a fault, but not invent one.
    EITHER = 'either'


HOST, DEVICE, EITHER = Place


class DeviceFault(RuntimeError):
    """What CUDA or NCCL would refuse, or hang on."""

    def __init__(self, what):
        super().__init__(f'{what}, at {call_site()}')


@dataclass
class Costs:
    """Syncs and collectives by the line that caused them, and launches by operator."""

    syncs: Counter = field(default_factory=Counter)
    collectives: Counter = field(default_factory=Counter)
    launches: Counter = field(default_factory=Counter)

    def __sub__(self, earlier):
        return Costs(
            self.syncs - earlier.syncs, self.collectives - earlier.collectives, self.launches - earlier.launches
        )

    def copy(self):
        return self - Costs()


class _Call(threading.local):
    wanted = None  # where the Python call under way has asked for its result
    is_unchecked = False


costs, call = Costs(), _Call()
_gpu = _owner = None


def claim_gpu(index):
    global _gpu, _owner
    _gpu, _owner = torch.device('cuda', index), os.getpid()


def own_gpu():
    return _gpu


def place(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), 'place', HOST)


def put(tensor, where):
    with torch._C.DisableTorchFunction():
        tensor.untyped_storage().place = where
    return tensor


def place_of_device(device):
    """None for any other kind, such as 'meta'."""
    device = torch.device('cuda', device) if isinstance(device, int) else torch.device(device)
    if device.type == 'cuda':
        if device.index not in (None, _gpu.index):
            raise DeviceFault(f'{device} is used by the rank that owns {_gpu}')
        refuse_forked_process()
    return {'cuda': DEVICE, 'cpu': HOST}.get(device.type)


def refuse_forked_process():
    if os.getpid() != _owner:
        raise DeviceFault('a forked process uses the GPU')


def count_sync():
    costs.syncs[call_site()] += 1


def count_launch(name='kernel'):
    """By operator, since finding the line of each would slow every test."""
    costs.launches[name] += 1


@contextmanager
def unchecked():
    """For the simulation's own work. What the block makes has no tag, and so is on the host."""
    outer, call.is_unchecked = call.is_unchecked, True
    try:
        with torch._C.DisableTorchFunction():
            yield
    finally:
        call.is_unchecked = outer


def call_site():
    """The innermost line that is neither the simulation's nor torch's plumbing."""
    frame = sys._getframe(1)
    while frame.f_back and _is_plumbing(frame.f_code.co_filename):
        frame = frame.f_back
    return f'{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}'


def _is_plumbing(path):
    is_torch = '/torch/' in path and not path.endswith(('modules/_functions.py', 'parallel/distributed.py'))
    return is_torch or os.path.dirname(path) == os.path.dirname(__file__)
