# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Tries a user's joint on a few made-up cells, whole and in pieces, to see whether tiles would give its own result."""

import math
import random
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from nemo.collections.asr.parts.transducer_loss.tiles.joint_state import RandomState
from nemo.collections.asr.parts.transducer_loss.tiles.replay import Forward, leaves_under
from nemo.collections.asr.parts.transducer_loss.tiles.side_effects import watched_call

__all__ = ['try_tiles']


_FRAMES, _POSITIONS = 17, 5
# Two utterances: one is cut across its frames, the other across its label positions.
_PIECES = [
    (slice(0, 1), slice(0, 9), slice(None)),
    (slice(0, 1), slice(9, None), slice(None)),
    (slice(1, 2), slice(None), slice(0, 2)),
    (slice(1, 2), slice(None), slice(2, None)),
]


def try_tiles(joint: torch.nn.Module, forward: Forward, f: torch.Tensor, g: torch.Tensor) -> int | str:
    """The number of outputs, or why the joint can't be tiled. It leaves the random streams where they were.

    Args:
        joint: The module that ``forward`` runs.
        forward: What the tiles would call.
        f: Like its first input in device and last dimension.
        g: Like its second input.
    """
    generator, dtype = torch.Generator().manual_seed(0), next(joint.parameters(), f).dtype
    f, g = (
        torch.randn(2, steps, like.shape[2], generator=generator, device='cpu').to(like.device, dtype, like.is_cuda)
        for steps, like in ((_FRAMES, f), (_POSITIONS, g))
    )
    torch_state, python_state, numpy_state = RandomState(f.device), random.getstate(), np.random.get_state()
    try:
        with forward.state.restored(), torch.autocast(f.device.type, enabled=False):  # to compare more closely
            verdict = _compare(joint, forward, f, g)
        numpy_has_moved = any(
            not np.array_equal(*pair) for pair in zip(numpy_state, np.random.get_state(), strict=True)
        )
        if torch_state.has_moved() or python_state != random.getstate() or numpy_has_moved:
            return "it draws random numbers other than each cell's own dropout"
        return verdict
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # such as from a tensor that has the shape of the whole sub-batch
        return f"a call on a part of the batch failed with {type(error).__name__}"
    finally:
        torch_state.restore()
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _compare(joint: torch.nn.Module, forward: Forward, f: torch.Tensor, g: torch.Tensor) -> int | str:
    def logits_of(f: torch.Tensor, g: torch.Tensor) -> torch.Tensor:
        with _WithoutCellDropout((len(f), f.shape[1], g.shape[1])):
            return forward.method(f, g)

    whole, side_effect = watched_call(joint, logits_of, f, g)
    if side_effect:
        return side_effect
    parameters = list(leaves_under(whole))
    if not set(parameters) <= set(forward.state.aliases.values()):
        return "it trains tensors that it doesn't get from its inputs or its own layers"
    joined = torch.empty_like(whole)
    for utterance, frames, positions in _PIECES:
        # Its own hooks keep this out of an enclosing checkpoint's count of saved tensors.
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, torch.Tensor.detach):
            piece = logits_of(f[utterance, frames].clone(), g[utterance, positions].clone())
        joined[utterance, frames, positions] = piece.view_as(whole[utterance, frames, positions])

    # Tensor cores round float32 almost to half precision, but only in products of some shapes.
    is_rounded = f.is_cuda and _uses_tf32()
    tolerance = 3e-2 if f.element_size() == 2 else 3e-3 if is_rounded else 5e-5
    expected = whole.detach().nan_to_num(0, 0, 0)
    scale = torch.maximum(expected.abs(), expected.abs().max().clamp(max=100))  # a masked token's logit may be -1e9
    differs = ((joined.detach().nan_to_num(0, 0, 0) - expected).abs() > tolerance * scale).any()
    if parameters:  # a layer that starts at zero, as an adapter does, shows only in its gradient
        weights = _noise(torch.Generator().manual_seed(1), whole.shape, f.device, whole.dtype)
        found, true = (
            torch.autograd.grad(one, parameters, weights, materialize_grads=True) for one in (joined, whole)
        )
        errors = torch.stack([(one - other).float().norm() for one, other in zip(found, true, strict=True)])
        sizes = torch.stack([one.float().norm() for one in true])
        # Rounding takes a few units across ReLU's kink, which changes their gradients outright.
        differs |= (errors > 2 * math.sqrt(tolerance) * (sizes + 0.01 * sizes.max())).any()
    return "a cell's logits depend on other cells, or on its place in the batch" if differs else whole.shape[3]


def _noise(generator: torch.Generator, shape: torch.Size, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    return torch.randn(shape, generator=generator, device='cpu').to(device, dtype, device.type == 'cuda')


def _uses_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    # From torch 2.9, the older switch raises once the newer has been set.
    return bool(matmul.fp32_precision == 'tf32' if hasattr(matmul, 'fp32_precision') else matmul.allow_tf32)


class _WithoutCellDropout(TorchFunctionMode):
    """Leaves out the dropout that tiles can draw for themselves. A mask that cells share is still drawn."""

    def __init__(self, cells: tuple[int, int, int]) -> None:
        self._cells = cells

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.dropout and args[0].ndim > 3 and args[0].shape[:3] == self._cells:
            return args[0]
        return func(*args, **kwargs or {})
