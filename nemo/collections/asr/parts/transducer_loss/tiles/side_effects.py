# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Notices when a call of a joint does more than return its logits. Tiles would repeat that, and on other shapes."""

import gc
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from nemo.collections.asr.parts.transducer_loss.tiles.joint_state import attributes_of

__all__ = ['watched_call']


_READS = {
    *('item', 'tolist', 'numpy', 'untyped_storage', 'equal', 'allclose', 'register_hook', 'retain_grad'),
    *('__array__', '__bool__', '__float__', '__int__', '__index__', '__repr__', '__format__', '__reduce_ex__'),
}
_WRITES = {'__setitem__', '__iadd__', '__isub__', '__imul__', '__itruediv__', '__idiv__', '__ior__', '__iand__'}


def watched_call(
    joint: torch.nn.Module, method: Callable[..., torch.Tensor], *inputs: torch.Tensor
) -> tuple[torch.Tensor, str | None]:
    """The result of one of the joint's methods, with its graph, and what else the call did, if anything."""
    before = _identities(attributes := attributes_of(joint))
    # With aliases in the graph, a tensor of the call stays alive only if the joint's code holds on to it.
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, torch.Tensor.detach), _Watch() as watch:
        logits = method(*(tensor.clone() for tensor in inputs))
    logits = logits.clone()
    if watch.has_read:
        return logits, "it reads the values or gradients of its tensors, or sends them to other ranks"
    if watch.has_survivors():
        return logits, "it keeps or updates a tensor"
    has_changed = before != _identities(attributes_of(joint))
    del attributes  # which kept the old values' ids from being reused
    return logits, "it changes an attribute of its own" if has_changed else None


def _identities(attributes: dict[torch.nn.Module, dict[str, Any]]) -> list[dict[str, int]]:
    return [
        {name: len(value) if isinstance(value, dict | list | set) else id(value) for name, value in table.items()}
        for table in attributes.values()
    ]


class _Watch(TorchFunctionMode):
    """Refers weakly to each tensor that the block makes or writes to."""

    def __init__(self) -> None:
        self.has_read = False
        self._touched: list[weakref.ref[torch.Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, '__name__', ''), kwargs or {}
        self.has_read |= name in _READS or str(getattr(func, '__module__', '')).startswith('torch.distributed')
        result = func(*args, **kwargs)
        given = {id(value) for value in tree_leaves((args, kwargs))}
        touched = [value for value in tree_leaves(result) if id(value) not in given] + [kwargs.get('out')]
        if name in _WRITES or (name.endswith('_') and not name.endswith('__')):
            touched += args[:1]
        self._touched += [weakref.ref(value) for value in touched if isinstance(value, torch.Tensor)]
        return result

    def has_survivors(self) -> bool:
        if any(tensor() is not None for tensor in self._touched):
            gc.collect()
        return any(tensor() is not None for tensor in self._touched)
