# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds the code in a joint or a loss that is neither torch's nor NeMo's: overrides, hooks and other layers."""

import inspect
from collections.abc import Iterator
from functools import partial

import torch

__all__ = ['LengthsHook', 'has_backward_hooks', 'hooks_of', 'is_defined_in', 'parts_of']


class LengthsHook(partial[None]):
    """A pre-hook of an ``RNNTLoss``, with kwargs, that doesn't read ``log_probs``. Tiles call it without them."""


def is_defined_in(owner: object, method: str, *modules: str) -> bool:
    """Whether the method is the one that one of these Python modules defines, be it overridden or patched."""
    function = inspect.getattr_static(owner, method, None)
    return getattr(function, '__globals__', {}).get('__name__') in modules


def hooks_of(module: torch.nn.Module) -> list[object]:
    """What runs around the module's forward pass. A ``forward`` that was set on the instance counts."""
    registry = torch.nn.modules.module
    tables = module._forward_pre_hooks, module._forward_hooks
    hooks = [*registry._global_forward_pre_hooks.values(), *registry._global_forward_hooks.values()]
    hooks += [hook for table in tables for hook in table.values()]
    return [*hooks, module.forward] if 'forward' in vars(module) else list(hooks)


def has_backward_hooks(module: torch.nn.Module) -> bool:
    """Whether a hook waits for the gradient of the module's input or output."""
    registry = torch.nn.modules.module
    is_global = registry._global_backward_hooks or registry._global_backward_pre_hooks
    return bool(is_global or module._backward_hooks or module._backward_pre_hooks)


def parts_of(joint: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    """The joint's layers at any depth, each with the name of the attribute that it is under."""
    for name, child in joint.named_children():
        if name not in ('_loss', '_wer'):
            yield from ((name, module) for module in child.modules())
