# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Lets a joint run again in the backward pass as it ran in the forward pass, whatever has been changed in between."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

from nemo.collections.asr.parts.transducer_loss.tiles.user_code import parts_of

if TYPE_CHECKING:
    from nemo.collections.asr.modules.rnnt import RNNTJoint

__all__ = ['JointState', 'RandomState', 'attributes_of']


_TABLES = '_parameters', '_buffers', '_modules', '_forward_hooks', '_forward_pre_hooks'
_HOOK_FLAGS = '_forward_hooks_with_kwargs', '_forward_pre_hooks_with_kwargs'


class JointState:
    """The attributes, modes, hooks and enabled adapters of a joint and its layers, and the state of autocast.

    The parameters are replaced by ``aliases`` of their data. Their own hooks, such as DDP's, then get one gradient for
    the step and not one for each tile.

    Args:
        joint: Is left as it is.
        device: Whose autocast counts.
        overrides: Attributes of the joint that are to have another value.
    """

    def __init__(self, joint: 'RNNTJoint', device: torch.device, **overrides: object) -> None:
        self.aliases: dict[torch.Tensor, torch.Tensor] = {}
        self._attributes = attributes_of(joint)
        for attributes in self._attributes.values():
            parameters = attributes['_parameters']
            for name, parameter in parameters.items():
                if parameter is not None and parameter.requires_grad:
                    parameters[name] = self.aliases.setdefault(parameter, parameter.detach().requires_grad_())
        if joint.is_adapter_available():
            overrides['get_enabled_adapters'] = joint.get_enabled_adapters().copy
        self._attributes[joint].update(overrides)
        self._autocast = device.type, torch.get_autocast_dtype(device.type), torch.is_autocast_enabled(device.type)

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Puts the state in place for the block. What the block assigns to the modules is dropped."""
        present = {module: vars(module) for module in self._attributes}
        try:
            for module, attributes in self._attributes.items():
                object.__setattr__(module, '__dict__', dict(attributes))
            with torch.autocast(*self._autocast, cache_enabled=False):  # a cached cast would outlive its tile's graph
                yield
        finally:
            for module, attributes in present.items():
                object.__setattr__(module, '__dict__', attributes)


def attributes_of(joint: torch.nn.Module) -> dict[torch.nn.Module, dict[str, Any]]:
    """A shallow copy of the attributes of the joint and each layer, with its own tables of parameters and hooks."""
    return {
        module: vars(module) | {name: vars(module)[name].copy() for name in (*_TABLES, *_HOOK_FLAGS)}
        for module in (joint, *(module for _, module in parts_of(joint)))
    }


class RandomState:
    """Where torch's generators for the host and for one device stand."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._states = [torch.get_rng_state()]
        if device.type != 'cpu':
            self._states.append(torch.get_device_module(device).get_rng_state(device))

    def restore(self) -> None:
        """Winds the generators back."""
        torch.set_rng_state(self._states[0])
        if self._device.type != 'cpu':
            torch.get_device_module(self._device).set_rng_state(self._states[1], self._device)

    def has_moved(self) -> bool:
        """Whether anything has been drawn since."""
        return not all(map(torch.equal, self._states, RandomState(self._device)._states))
