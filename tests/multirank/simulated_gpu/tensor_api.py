# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Answers `.device`, `.to()`, `device=` and the like from the tags. A function mode sees those calls."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from tests.multirank.simulated_gpu import autocast
from tests.multirank.simulated_gpu.placement import (
    DEVICE,
    EITHER,
    HOST,
    DeviceFault,
    call,
    count_sync,
    own_gpu,
    place,
    place_of_device,
    put,
    unchecked,
)

_FROM_DATA = 'tensor', 'as_tensor', 'new_tensor'


def install():
    mode, run_backward = _TensorApi(), torch.autograd._engine_run_backward

    def backward(*args, **kwargs):
        with mode:  # a function mode is off inside the call that it handles
            return run_backward(*args, **kwargs)

    torch.autograd._engine_run_backward = backward
    mode.__enter__()


class _TensorApi(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, '__name__', '')
        if name == '__get__':
            return _attribute(func, args[0])
        if args and isinstance(args[0], torch.Tensor):
            args, kwargs = autocast.cast_inputs(name, args, kwargs)
            if name in _HANDLERS:
                return _HANDLERS[name](func, *args, **kwargs)
        return _construct(func, name, args, kwargs)


def _attribute(getter, tensor):
    name = getattr(getter.__self__, '__name__', '')
    if name in ('device', 'is_cuda', 'is_cpu') and place(tensor) != HOST:
        return {'device': own_gpu(), 'is_cuda': True, 'is_cpu': False}[name]
    return getter(tensor)


def _construct(func, name, args, kwargs):
    """Any call that may say where its result belongs."""
    where = None
    if kwargs.get('pin_memory'):
        kwargs = kwargs | {'pin_memory': False}
    if kwargs.get('device') is not None and name != '_parse_to':
        if where := place_of_device(kwargs['device']):
            kwargs = kwargs | {'device': 'cpu'}
    elif name == 'new_tensor':
        where = place(args[0])
    elif func in _device_constructors():
        where = HOST
    if where is None:
        return func(*args, **kwargs)
    if name in _FROM_DATA:
        return _moved(_asking_for(HOST, func, *args, **kwargs), where)
    return _asking_for(where, func, *args, **kwargs)


def _asking_for(where, func, *args, **kwargs):
    outer, call.wanted = call.wanted, where
    try:
        return func(*args, **kwargs)
    finally:
        call.wanted = outer


def _moved(tensor, where, dtype=None, non_blocking=False, copy=False):
    crosses = where not in (None, place(tensor))
    if crosses and EITHER not in (where, place(tensor)) and not non_blocking:
        count_sync()  # a blocking copy waits for the stream, in either direction
    return _asking_for(where, tensor.to, dtype or tensor.dtype, copy=copy or crosses)


def _to(_, tensor, *args, copy=False, memory_format=None, **kwargs):
    if args and isinstance(args[0], torch.Tensor):
        where = place(args[0])
        return _moved(tensor, None if where == EITHER else where, args[0].dtype, copy=copy)
    device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args[:3], **kwargs)
    if device is not None and device.type == 'meta':
        return tensor.to(device, dtype)
    return _moved(tensor, device and place_of_device(device), dtype, non_blocking, copy)


def _cuda(_, tensor, device=None, non_blocking=False):
    return _moved(tensor, place_of_device('cuda' if device is None else device), non_blocking=non_blocking)


def _from_tensor(func, tensor, dtype=None, device=None, requires_grad=False):
    if func.__name__ == 'as_tensor':
        return _to(func, tensor, device=device, dtype=dtype)
    return _to(func, tensor.detach(), device=device, dtype=dtype, copy=True).requires_grad_(requires_grad)


def _numpy(func, tensor, *args, force=False, **kwargs):
    if force:
        return _moved(tensor.detach(), HOST).numpy()
    if place(tensor) == DEVICE:
        raise DeviceFault('.numpy() of a device tensor')
    return func(tensor, *args, **kwargs)


def _read(func, tensor, *args, **kwargs):
    if place(tensor) == DEVICE:
        count_sync()
    with unchecked():
        return func(tensor, *args, **kwargs)


def _deepcopy(func, tensor, memo):
    with unchecked():
        return put(func(tensor, memo), place(tensor))


def _recurrent(func, *args):
    """The arguments are torch.lstm's, where `train` is third from the end, or second for packed input."""
    result = func(*args)
    is_training = args[-2] if isinstance(args[3], list) else args[-3]
    if place(args[0]) == DEVICE and not is_training and result[0].requires_grad:
        result[0].register_hook(_refuse_backward)
    return result


def _refuse_backward(_):
    raise DeviceFault('backward through an RNN that ran in evaluation mode, which cuDNN refuses')


def _ctc_loss(func, *args, **kwargs):
    for lengths in args[2:4]:
        if isinstance(lengths, torch.Tensor) and place(lengths) == DEVICE:
            count_sync()
    return func(*args, **kwargs)


def _with_host_sizes(func, *args):
    data, sizes = func(*args)
    return data, put(sizes.clone(), HOST)


_HANDLERS = {
    'to': _to,
    'type_as': _to,
    'cuda': _cuda,
    'cpu': lambda _, tensor: _moved(tensor, HOST),
    'get_device': lambda _, tensor: -1 if place(tensor) == HOST else own_gpu().index,
    'pin_memory': lambda _, tensor, *__: tensor,
    'tensor': _from_tensor,
    'as_tensor': _from_tensor,
    'numpy': _numpy,
    '__array__': _numpy,
    'tolist': _read,
    '__repr__': _read,
    '__deepcopy__': _deepcopy,
    **dict.fromkeys(['lstm', 'gru', 'rnn_tanh', 'rnn_relu'], _recurrent),
    **dict.fromkeys(['_pack_padded_sequence', '_pad_packed_sequence'], _with_host_sizes),
    'ctc_loss': _ctc_loss,
}
