# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Chooses the kind of tiles that gives a joint's own result."""

import inspect
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import nn

from nemo.collections.asr.parts.transducer_loss.batch import TransducerBatch
from nemo.collections.asr.parts.transducer_loss.objective import Objective
from nemo.collections.asr.parts.transducer_loss.tiles.joint_state import JointState, RandomState
from nemo.collections.asr.parts.transducer_loss.tiles.replay import Forward, replayed_losses
from nemo.collections.asr.parts.transducer_loss.tiles.side_effects import watched_call
from nemo.collections.asr.parts.transducer_loss.tiles.standard import has_standard_layers, standard_losses
from nemo.collections.asr.parts.transducer_loss.tiles.trial import try_tiles
from nemo.collections.asr.parts.transducer_loss.tiles.user_code import (
    has_backward_hooks,
    hooks_of,
    is_defined_in,
    parts_of,
)
from nemo.collections.common.parts.adapter_modules import LinearAdapter
from nemo.core.classes.mixins.adapter_mixin_strategies import ResidualAddAdapterStrategy

if TYPE_CHECKING:
    from nemo.collections.asr.modules.rnnt import RNNTJoint

__all__ = ['NoRoute', 'Route', 'choose_route']


_RNNT, _HAT = 'nemo.collections.asr.modules.rnnt', 'nemo.collections.asr.modules.hybrid_autoregressive_transducer'
_NEMO = _RNNT, _HAT, 'nemo.collections.asr.modules.rnnt_abstract', 'nemo.core.classes.mixins.adapter_mixins'
_PROJECTIONS = {'project_encoder', 'project_prednet', 'enc', 'pred'}
_METHODS = 'joint', 'project_encoder', 'project_prednet', 'joint_after_projection'
_ADAPTER_METHODS = 'forward_enabled_adapters', 'forward_single_enabled_adapter_'
_WRAPPERS = 'torch.distributed', 'torch._dynamo', 'torch.jit'
# Layers that treat each cell on its own, and have no side effect.
_KNOWN_LAYERS = {
    *(nn.Sequential, nn.ModuleDict, nn.Identity, nn.Linear, nn.LayerNorm, nn.Dropout, LinearAdapter),
    *(nn.ReLU, nn.Tanh, nn.Sigmoid, nn.LogSigmoid, nn.SiLU, nn.GELU),
}

# For each joint, by its mode and its user's code: why it can't be tiled, or None.
_verdicts: WeakKeyDictionary[nn.Module, dict[Hashable, str | None]] = WeakKeyDictionary()


class Route(NamedTuple):
    """How to tile a joint. If ``is_projected``, ``losses`` takes its inputs projected, and after ``masking_prob``."""

    losses: Callable[['RNNTJoint', torch.Tensor, torch.Tensor, TransducerBatch, Objective], torch.Tensor]
    num_outputs: int
    is_projected: bool = True


class NoRoute(NamedTuple):
    """Why a joint can't be tiled, and its first sub-batch's logits if it took those to find out."""

    reason: str
    first_logits: torch.Tensor | None = None


def choose_route(
    joint: 'RNNTJoint', encoded: torch.Tensor, decoded: torch.Tensor, frames: list[int], tokens: list[int]
) -> Route | NoRoute:
    """The route for this step. The inputs are [batch, steps, hidden], with each utterance's lengths."""
    if reason := _obstacle(joint):
        return NoRoute(reason)
    user_code = _user_code(joint)
    if not user_code:
        widths = [len(layer.weight) for layer in joint.joint_net.modules() if isinstance(layer, nn.Linear)]
        has_blank_apart = is_defined_in(joint, 'joint_after_projection', _HAT)
        return _route(joint, encoded.device, set(), [joint.joint_hidden, *widths][-1] + has_blank_apart)

    verdicts = _verdicts.setdefault(joint, {})
    key = joint.training, torch.is_grad_enabled(), tuple(user_code)
    if reason := verdicts.get(key):
        return NoRoute(reason)
    first_logits, random_state = None, RandomState(encoded.device)
    if key not in verdicts:
        # The first call is the one that the sub-batches would make, so that code which keeps it gets nothing else.
        size = joint.fused_batch_size
        sub_batch = encoded[:size, : max(frames[:size])], decoded[:size, : max(tokens[:size]) + 1]
        first_logits, reason = watched_call(joint, joint.joint, *sub_batch)
    route = reason or _tried_route(joint, encoded, decoded, {name for name, _ in user_code})
    if isinstance(route, str):
        verdicts[key] = route
        return NoRoute(route, first_logits)
    verdicts[key] = None
    random_state.restore()
    return route


def _obstacle(joint: 'RNNTJoint') -> str | None:
    """What is known to stand in the way without a call."""
    for _, layer in parts_of(joint):
        if has_backward_hooks(layer):
            return "one of its layers has a backward hook"
        is_wrapped = any(cls.__module__.startswith(_WRAPPERS) for cls in type(layer).__mro__)
        has_plain_weights = {type(one) for one in layer.parameters(recurse=False)} <= {nn.Parameter, torch.Tensor}
        if is_wrapped or not has_plain_weights or layer._compiled_call_impl:
            return "one of its layers is compiled, sharded or quantised"
    for name in joint.get_enabled_adapters() if joint.training else ():
        strategy = getattr(joint.adapter_layer[name], 'adapter_strategy', None)
        if getattr(strategy, 'stochastic_depth', 0) or getattr(strategy, 'l2_lambda', 0):
            return f"its adapter '{name}' has stochastic_depth or l2_lambda, which act on a whole sub-batch"
    return None


def _user_code(joint: 'RNNTJoint') -> list[tuple[str, Hashable]]:
    """The overrides, hooks and unknown layers, each with the joint's attribute that holds it."""
    methods = _METHODS + _ADAPTER_METHODS * joint.is_adapter_available()
    found = [(name, inspect.getattr_static(joint, name)) for name in methods if not is_defined_in(joint, name, *_NEMO)]
    for name, layer in parts_of(joint):
        found += [(name, hook) for hook in hooks_of(layer)]
        if type(layer) not in ({nn.Linear} if name in _PROJECTIONS else _KNOWN_LAYERS):
            found.append((name, layer))
        elif type(layer) is LinearAdapter and type(layer.adapter_strategy) is not ResidualAddAdapterStrategy:
            found.append((name, layer.adapter_strategy))
    # By code, since a hook may be made anew for each step.
    return [(name, getattr(getattr(one, 'func', one), '__code__', type(one))) for name, one in found]


def _tried_route(joint: 'RNNTJoint', encoded: torch.Tensor, decoded: torch.Tensor, owners: set[str]) -> Route | str:
    """Tried at every step, since weights and schedules change what a user's code does."""
    state = _state(joint, encoded.device, owners)
    verdict = try_tiles(joint, Forward(joint.joint, state), encoded, decoded)
    return verdict if isinstance(verdict, str) else _route(joint, encoded.device, owners, verdict)


def _route(joint: 'RNNTJoint', device: torch.device, owners: set[str], num_outputs: int) -> Route:
    """``owners`` are the attributes that hold a user's code."""
    is_projected = _starts_as_usual(joint, owners)
    if is_projected and owners <= _PROJECTIONS and has_standard_layers(joint) and not joint.get_enabled_adapters():
        return Route(standard_losses, num_outputs)
    forward = Forward(joint.joint_after_projection if is_projected else joint.joint, _state(joint, device, owners))
    return Route(partial(replayed_losses, forward), num_outputs, is_projected)


def _state(joint: 'RNNTJoint', device: torch.device, owners: set[str]) -> JointState:
    # A mask of masking_prob spans all frames, so the step draws it before the tiles.
    return JointState(joint, device, **({'masking_prob': -1.0} if _starts_as_usual(joint, owners) else {}))


def _starts_as_usual(joint: 'RNNTJoint', owners: set[str]) -> bool:
    """Whether ``RNNTJoint``'s own code takes the two projections, and applies ``masking_prob`` to them."""
    return 'joint' not in owners and is_defined_in(joint, 'joint_after_projection', _RNNT)
