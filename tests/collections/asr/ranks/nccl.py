# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Real NCCL ranks on a machine with one GPU.

NCCL refuses two ranks of one host on one device, so each rank poses as a node, and they talk over loopback.
"""

import multiprocessing
import os
import socket

ONE_GPU_A_NODE = {'accelerator': 'gpu', 'devices': 1}


def node_variables(rank, world_size, port):
    variables = {'MASTER_ADDR': '127.0.0.1', 'MASTER_PORT': port, 'WORLD_SIZE': world_size, 'NODE_RANK': rank}
    variables |= {'LOCAL_RANK': 0, 'NCCL_HOSTID': f'node{rank}', 'NCCL_IB_DISABLE': 1, 'NVIDIA_TF32_OVERRIDE': 0}
    variables |= {'NCCL_SOCKET_IFNAME': 'lo', 'GLOO_SOCKET_IFNAME': 'lo'}
    return {name: str(value) for name, value in variables.items()}


def free_port():
    with socket.create_server(('127.0.0.1', 0)) as listener:
        return listener.getsockname()[1]


def _be_node(variables, folder, function, arguments):
    os.environ.update(variables)
    os.chdir(folder)
    return function(*arguments)


def run_nodes(world_size, folder, function, *arguments, timeout=240):
    """Each node's result. The harness's ranks are forked, which CUDA doesn't survive, so these are spawned."""
    port = free_port()
    calls = [(node_variables(rank, world_size, port), folder, function, arguments) for rank in range(world_size)]
    with multiprocessing.get_context('spawn').Pool(world_size) as pool:
        return pool.starmap_async(_be_node, calls, chunksize=1).get(timeout)
