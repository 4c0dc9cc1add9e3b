# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The functions of `torch.cuda` that torch, Lightning and NeMo call, and device tags in saved files."""

import os
from contextlib import nullcontext

import torch

from tests.multirank.simulated_gpu import autocast
from tests.multirank.simulated_gpu.placement import DEVICE, count_sync, own_gpu, place_of_device


class _Stream:
    """Work is done when it is issued, so there is nothing to wait for."""

    cuda_stream = 0

    def __init__(self, *args, **kwargs):
        pass

    wait_stream = __init__

    def synchronize(self):
        count_sync()


def install():
    # Nothing draws from these, but a test can see whose state is saved and restored.
    generators = tuple(torch.Generator() for _ in range(8))
    functions = {
        'is_available': lambda: True,
        'default_generators': generators,
        'device_count': lambda: int(os.environ.get('LOCAL_WORLD_SIZE', 1)),
        'current_device': lambda: own_gpu().index,
        'set_device': place_of_device,
        'device': lambda device: nullcontext(),
        'get_device_name': lambda device=None: 'Simulated GPU',
        'get_device_capability': lambda device=None: (9, 0),
        'is_bf16_supported': lambda including_emulation=True: True,
        'is_current_stream_capturing': lambda: False,
        'get_rng_state_all': list,
        'get_rng_state': lambda device=None: torch.get_rng_state(),
        'set_rng_state': lambda state, device=None: torch.set_rng_state(state),
        'synchronize': lambda device=None: count_sync(),
        'Stream': _Stream,
        'current_stream': _Stream,
        'default_stream': _Stream,
        'stream': lambda stream: nullcontext(),
    }
    vars(torch.cuda).update(functions)
    os.environ['PYTORCH_DDP_USE_SIDE_STREAM'] = '0'
    torch.backends.mkldnn.enabled = False  # its LSTM refuses half precision on some CPUs
    torch.serialization.register_package(0, _saved_location, _restore)
    autocast.install()


def _saved_location(storage):
    return str(own_gpu()) if getattr(storage, 'place', None) == DEVICE else None


def _restore(storage, location):
    if not location.startswith('cuda'):
        return None
    storage.place = place_of_device(location)
    return storage
