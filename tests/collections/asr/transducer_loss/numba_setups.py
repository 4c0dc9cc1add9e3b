# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Ways to set numba up in a rank server, before NeMo imports it. None of them needs a GPU."""

import importlib.util
import os
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

HAS_NUMBA_CUDA = importlib.util.find_spec('numba_cuda') is not None
BLOCK_LIMIT, GRID_LIMITS = 1024, (2**31 - 1, 65535, 65535)

# What a test may change in its own rank, and what it may read there.
simulator = SimpleNamespace(thread_limits={}, launches=[], reduce_in_kernels=False)


class PosingAsCuda(torch.Tensor):
    """Lives on the CPU, but is sent down the CUDA path."""

    is_cuda = True


def hide_numba_cuda():
    """numba-cuda takes the place of the built-in target through an import hook."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__name__ != 'NumbaCudaFinder']


def use_built_in_target(toolkit):
    """The built-in target knows only a toolkit's layout, so CUDA libraries that pip installed are linked into one."""
    hide_numba_cuda()
    packages = importlib.util.find_spec('nvidia')
    for root in map(Path, packages.submodule_search_locations if packages else []):
        layout = {'nvvm/lib64': 'libnvvm.so*', 'nvvm/libdevice': 'libdevice*.bc', 'lib64': 'libcudart.so*'}
        found = {folder: max(root.rglob(pattern), default=None) for folder, pattern in layout.items()}
        if all(found.values()):
            for folder, library in found.items():
                (toolkit / folder).mkdir(parents=True, exist_ok=True)
                (toolkit / folder / library.name).symlink_to(library)
            os.environ['CUDA_HOME'] = str(toolkit)
            return


def pretend_torch_has_a_stream():
    torch.cuda.current_stream = lambda device=None: SimpleNamespace(cuda_stream=0)
    torch.cuda.synchronize = lambda device=None: None


def use_simulator():
    """Runs the kernels as Python threads, with the launch limits and the few calls that numba's simulator lacks."""
    os.environ['NUMBA_ENABLE_CUDASIM'] = '1'
    from numba import cuda
    from numba.cuda.simulator.kernel import FakeCUDAKernel
    from numba.cuda.simulator.kernelapi import FakeCUDAModule

    simulate, lanes = FakeCUDAKernel.__call__, {}

    def launch(kernel, *arguments):
        if kernel._device:
            return kernel.fn(*arguments)
        block_fits = 0 < np.prod(kernel.block_dim) <= _thread_limit(kernel)
        if not block_fits or min(kernel.grid_dim) < 1 or np.greater(kernel.grid_dim, GRID_LIMITS).any():
            raise RuntimeError(f'cuLaunchKernel refuses {kernel.fn.__name__}{kernel.grid_dim}{kernel.block_dim}')
        arrays = [x.detach().as_subclass(torch.Tensor).numpy() if torch.is_tensor(x) else x for x in arguments]
        simulator.launches.append((kernel.fn, arrays))
        return simulate(kernel, *arrays)

    def shuffle_down(module, mask, value, distance):
        lane = threading.current_thread().threadIdx.x
        lanes[lane] = value
        module.syncthreads()
        neighbour = lanes[lane + distance if lane % 32 + distance < 32 else lane]
        module.syncthreads()
        return neighbour

    FakeCUDAKernel.__call__, FakeCUDAModule.shfl_down_sync = launch, shuffle_down
    FakeCUDAKernel.get_max_threads_per_block = lambda kernel: {'any signature': _thread_limit(kernel)}
    cuda.as_cuda_array, cuda.select_device = (lambda tensor: tensor), (lambda index: None)
    cuda.external_stream = lambda pointer: cuda.stream()
    pretend_torch_has_a_stream()
    sys.setswitchinterval(1e-4)  # the simulator's scheduler spins, and would keep the lock from the kernel's threads
    _shrink_blocks()


def _thread_limit(kernel):
    return simulator.thread_limits.get(kernel.fn.__name__, BLOCK_LIMIT)


def _shrink_blocks():
    """A Python thread for each of 256 CUDA threads takes a second a node. Small blocks run the same code."""
    from nemo.collections.asr.parts.numba.rnnt_loss.utils.cuda_utils import gpu_rnnt, gpu_rnnt_kernel

    reduce_in_kernels = gpu_rnnt.GPURNNT.log_softmax

    def denominators(wrapper, acts, denom):
        if simulator.reduce_in_kernels:  # its blocks can't shrink, and in Python it needs 128 outputs or more
            return reduce_in_kernels(wrapper, acts, denom)
        denom[:] = acts.view(len(denom), -1).to(denom.dtype).logsumexp(dim=1).neg()

    gpu_rnnt.GPURNNT.log_softmax = denominators
    gpu_rnnt_kernel.GPU_RNNT_THREAD_SIZE = 6
