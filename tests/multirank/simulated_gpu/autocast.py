# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The CPU's autocast stands in for CUDA's, with the casts that only CUDA's makes."""

import torch
from torch.utils._pytree import tree_map_only

from tests.multirank.simulated_gpu.placement import DeviceFault

_TO_LOW_PRECISION = {'lstm', 'gru', 'rnn_tanh', 'rnn_relu'}
_TO_FLOAT32 = {
    *('softmax', 'log_softmax', 'layer_norm', 'group_norm', 'norm', 'logsumexp', 'softplus'),
    *('exp', 'log', 'log1p', 'pow', '__pow__', 'rsqrt', 'reciprocal', 'sum', 'cumsum', 'prod', 'cumprod'),
}


def install():
    make, is_enabled, get_dtype = torch.autocast.__init__, torch.is_autocast_enabled, torch.get_autocast_dtype

    def make_for_cpu(self, device_type, dtype=None, enabled=True, cache_enabled=None):
        make(self, 'cpu', dtype, False, cache_enabled)  # when enabled, it refuses float32, which CUDA's takes
        self._enabled = enabled

    torch.autocast.__init__ = make_for_cpu
    torch.set_autocast_dtype('cpu', torch.float16)
    torch.is_autocast_enabled = lambda device_type=None: is_enabled('cpu')
    torch.get_autocast_dtype = torch.get_autocast_gpu_dtype = lambda device_type=None: get_dtype('cpu')


def cast_inputs(name, args, kwargs):
    if name == 'binary_cross_entropy' and torch.is_autocast_enabled():
        raise DeviceFault("binary_cross_entropy under autocast, which CUDA's refuses")
    if (name not in _TO_FLOAT32 and name not in _TO_LOW_PRECISION) or not torch.is_autocast_enabled():
        return args, kwargs
    dtype = torch.float32 if name in _TO_FLOAT32 else torch.get_autocast_dtype()

    def cast(tensor):
        return tensor.to(dtype) if tensor.is_floating_point() and tensor.dtype != torch.float64 else tensor

    return tree_map_only(torch.Tensor, cast, (args, kwargs))
