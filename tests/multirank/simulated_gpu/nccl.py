# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Process groups that say they are NCCL's, run on gloo, and refuse what NCCL would refuse or hang on."""

import pickle
from collections import Counter

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from tests.multirank.simulated_gpu.placement import DEVICE, HOST, DeviceFault, call_site, costs, own_gpu, place

_issued = Counter()  # by process group


def install():
    new_group, all_reduce, barrier = c10d._new_process_group_helper, dist.all_reduce, dist.barrier

    def new_group_on_gloo(size, rank, global_ranks, backend, *args, **kwargs):
        group, store = new_group(size, rank, global_ranks, 'gloo' if backend == 'nccl' else backend, *args, **kwargs)
        if group in c10d._world.pg_map:
            c10d._world.pg_map[group] = backend, store  # where get_backend() looks
        return group, store

    def all_reduce_with_average(tensor, op=dist.ReduceOp.SUM, group=None, async_op=False):
        if op != dist.ReduceOp.AVG or tensor.is_floating_point():
            return all_reduce(tensor, op, group, async_op)
        all_reduce(tensor, group=group)  # gloo has no average of integers, and NCCL's rounds toward zero
        tensor.div_(dist.get_world_size(group), rounding_mode='trunc')

    c10d._new_process_group_helper, c10d._pickler = new_group_on_gloo, _Pickler
    c10d._get_object_coll_device = lambda group=None: own_gpu() if dist.get_backend(group) == 'nccl' else 'cpu'
    dist.all_reduce = all_reduce_with_average
    dist.barrier = lambda group=None, async_op=False, device_ids=None: barrier(group, async_op)
    dist.is_nccl_available, torch.cuda.nccl.version = lambda: True, lambda: (2, 27, 0)


class _Pickler(pickle.Pickler):
    """For the collectives that send objects."""

    def reducer_override(self, value):
        if isinstance(value, torch.Tensor) and place(value) == DEVICE:
            raise DeviceFault('a device tensor is pickled for other ranks, which would open this GPU')
        return NotImplemented


def check_collective(name, args, tensors):
    """NCCL pairs collectives by their order alone, and compares nothing. Here each is compared with every rank's."""
    group = dist.ProcessGroup.unbox(next(one for one in args if isinstance(one, torch.ScriptObject)))
    backend, store = c10d._world.pg_map[group]
    costs.collectives[f'{name} at {call_site()}'] += 1
    if backend != 'nccl':
        return
    if name != 'barrier' and any(place(tensor) == HOST for tensor in tensors):
        raise DeviceFault(f'{name} of a host tensor, which NCCL refuses')
    if name in ('send', 'recv'):
        return
    own = name if name in ('barrier', 'scatter') else f'{name} of {tensors[-1].numel()} {tensors[-1].dtype}'
    _issued[group] += 1
    keys = [f'simulated_nccl/{_issued[group]}/{rank}' for rank in range(group.size())]
    store.set(keys[group.rank()], f'{own} at {call_site()}')
    by_rank = [store.get(key).decode() for key in keys]
    if not all(one.startswith(f'{own} at ') for one in by_rank):
        raise DeviceFault('collectives differ: ' + '; '.join(f'rank {n}: {one}' for n, one in enumerate(by_rank)))
