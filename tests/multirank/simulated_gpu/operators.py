# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Checks each operator's inputs and tags its results. A dispatch mode sees them all, those that C++ calls too."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.multirank.simulated_gpu import nccl, sync_batch_norm
from tests.multirank.simulated_gpu.placement import (
    DEVICE,
    EITHER,
    HOST,
    DeviceFault,
    call,
    count_launch,
    count_sync,
    place,
    refuse_forked_process,
)

_HOST_READS_RESULT = {'_local_scalar_dense', 'nonzero', 'masked_select', 'equal', '_unique2', 'unique_consecutive'}
_LAUNCH_NOTHING = {'empty', 'empty_like', 'empty_strided', 'new_empty', '_unsafe_view', 'set_'}
_TAKE_HOST_INDICES = {'index', 'index_put', 'index_put_', '_index_put_impl_'}
_TAKE_HOST_ARGUMENTS = {
    *('_pack_padded_sequence', '_has_compatible_shallow_copy_type', '_foreach_copy_'),
    *('_ctc_loss', '_ctc_loss_backward'),
}


def install():
    _Operators().__enter__()


class _Operators(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled here, and the wrapper would slow every operator

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            if call.is_unchecked:
                return func(*args, **kwargs)
            if torch.is_inference_mode_enabled() and func.namespace == 'aten':
                with self:  # there, composite operators such as item() arrive whole
                    if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                        return result
            name, tensors = func.overloadpacket.__name__, _tensors_in([*args, *kwargs.values()])
            if func.namespace == 'c10d':
                nccl.check_collective(name.strip('_'), args, tensors)
                return func(*args, **kwargs)
            storages = [tensor.untyped_storage() for tensor in tensors]
            places = [getattr(storage, 'place', HOST) for storage in storages]
            if DEVICE in places:
                _check(name, args, kwargs, tensors, places)
            result = sync_batch_norm.OPERATORS.get(name, func)(*args, **kwargs)
            if name != 'set_':  # which takes the storage, and so the tag, of its argument
                _tag(_tensors_in([result]), storages, call.wanted or _place_of_results(tensors, places))
            if DEVICE in (*places, call.wanted) and not func.is_view and name not in _LAUNCH_NOTHING:
                count_launch(name)
            return result


def _tensors_in(values):
    tensors = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += _tensors_in(value)
    return tensors


def _place_of_results(tensors, places):
    if DEVICE in places:
        return DEVICE
    if HOST in places and EITHER not in places:
        return HOST
    return HOST if any(at == HOST and one.ndim for one, at in zip(tensors, places, strict=True)) else EITHER


def _tag(results, inputs, where):
    for storage in (result.untyped_storage() for result in results):
        is_new = not any(storage is one for one in inputs)
        if is_new or (where == DEVICE and getattr(storage, 'place', HOST) == EITHER):
            storage.place = where


def _check(name, args, kwargs, tensors, places):
    refuse_forked_process()
    by_mask = name == 'index' and any(one.dtype == torch.bool and place(one) == DEVICE for one in tensors[1:])
    if name in _HOST_READS_RESULT or by_mask:
        count_sync()
    if HOST not in places or name in _TAKE_HOST_ARGUMENTS:
        return
    on_host = [tensor for tensor, at in zip(tensors, places, strict=True) if at == HOST]
    if name == 'copy_':
        if args[2:] != (True,):  # non_blocking
            count_sync()
    elif name in _TAKE_HOST_INDICES and places[0] != HOST:
        if any(tensor.ndim for tensor in on_host):
            count_sync()
    else:
        # CUDA takes a host tensor of no dimensions as a number, unless it is written to or joined with others.
        written = args[0] if name.endswith('_') else kwargs.get('out')
        if any((one.ndim or one is written or name in ('cat', 'stack')) and one.numel() for one in on_host):
            raise DeviceFault(f'{name} mixes host and device tensors')
