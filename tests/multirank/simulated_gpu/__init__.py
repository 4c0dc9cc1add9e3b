# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""One CUDA device for each rank, and NCCL, on a machine that has neither. GPU scripts run on it unchanged.

    with ranks_on(SIMULATED_GPU):
        run_ranks(2, train)

Tensors stay ordinary CPU tensors, so autograd, DDP's reducer and gloo all work. Each storage carries a tag that says
where it is meant to be, and Python code takes its CUDA branches by that. What CUDA or NCCL would refuse, or hang on,
raises `DeviceFault`. `costs` counts host syncs, collectives and kernel launches.

It doesn't model CUDA graphs, pinned memory, asynchrony, device memory, CUDA's random stream or its rounding.
"""

import os

from tests.multirank.devices import Device
from tests.multirank.simulated_gpu.placement import DeviceFault, costs

__all__ = ['SIMULATED_GPU', 'DeviceFault', 'costs', 'start']


def start() -> None:
    """Gives this process the GPU of its LOCAL_RANK, for good. Only the calling thread is checked."""
    from tests.multirank.simulated_gpu import (
        cuda_runtime,
        lattice_kernels,
        nccl,
        nemo_kernels,
        operators,
        placement,
        tensor_api,
    )

    placement.claim_gpu(int(os.environ.get('LOCAL_RANK', 0)))
    for part in cuda_runtime, nccl, nemo_kernels, lattice_kernels, tensor_api, operators:
        part.install()


SIMULATED_GPU = Device('cuda', start)
