# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What the ranks compute on. A test body that asks here, and nowhere else, runs on any of them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    """
    Args:
        type: As in `torch.device`.
        start: Runs in each rank, before its function.
        is_hardware: Each rank then imports NeMo itself, since CUDA doesn't survive a fork. It also poses as a node,
            since NCCL refuses two ranks of one node on one GPU.
    """

    type: str
    start: Callable[[], None] | None = None
    is_hardware: bool = False

    def rank_variables(self, rank: int, world_size: int) -> dict[str, str]:
        if not self.is_hardware:
            return {'LOCAL_RANK': str(rank), 'LOCAL_WORLD_SIZE': str(world_size), 'GROUP_RANK': '0'}
        node = {'LOCAL_RANK': '0', 'LOCAL_WORLD_SIZE': '1', 'GROUP_RANK': str(rank), 'NCCL_HOSTID': f'node{rank}'}
        return node | {'NCCL_SOCKET_IFNAME': 'lo', 'NCCL_IB_DISABLE': '1', 'NVIDIA_TF32_OVERRIDE': '0'}


CPU = Device('cpu')
GPU = Device('cuda', is_hardware=True)
_chosen = [CPU]


def current_device() -> Device:
    """In a test, where `run_ranks` puts its ranks. In a rank, where it is."""
    return _chosen[-1]


@contextmanager
def ranks_on(device: Device) -> Iterator[None]:
    _chosen.append(device)
    try:
        yield
    finally:
        _chosen.pop()


def trainer_hardware() -> dict[str, object]:
    """In a rank, the Trainer's settings for the ranks that `run_ranks` started."""
    ranks = int(os.environ['WORLD_SIZE'])
    per_node = int(os.environ.get('LOCAL_WORLD_SIZE', ranks))
    layout = {'devices': per_node, 'num_nodes': ranks // per_node, 'strategy': 'ddp' if ranks > 1 else 'auto'}
    return {'accelerator': current_device().type, **layout}


def join_ranks() -> None:
    """In a rank without a Trainer, starts the process group that one would."""
    import torch

    on_gpu = current_device().type == 'cuda'
    if on_gpu:
        torch.cuda.set_device(int(os.environ['LOCAL_RANK']))
    torch.distributed.init_process_group('nccl' if on_gpu else 'gloo')
