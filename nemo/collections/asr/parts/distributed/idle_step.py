# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A training step that takes part in every collective and changes nothing."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm


@contextmanager
def contributing_nothing(model: torch.nn.Module) -> Iterator[None]:
    """Forward and backward passes in the block add no gradient, and nothing to BatchNorm's statistics."""
    with ExitStack() as undo:
        for parameter in model.parameters():
            if parameter.is_floating_point():
                undo.enter_context(_zero_gradient(parameter))
        for module in model.modules():
            if isinstance(module, torch.nn.SyncBatchNorm):
                _withhold_input(module, undo)
            elif isinstance(module, _BatchNorm) and module.track_running_stats:
                module.track_running_stats = False
                undo.callback(setattr, module, 'track_running_stats', True)
        yield


def _zero_gradient(parameter: torch.nn.Parameter) -> Any:
    # Multiplying the loss by zero would let an infinity through as NaN. A frozen weight may thaw before the step.
    trainable, parameter.requires_grad = parameter.requires_grad, True
    handle = parameter.register_hook(lambda gradient: None if gradient is None else torch.zeros_like(gradient))
    parameter.requires_grad = trainable
    return handle


def _withhold_input(module: torch.nn.SyncBatchNorm, undo: ExitStack) -> None:
    """The other ranks normalise with this one's statistics too, unless it comes with an empty batch."""
    inputs: list[torch.Tensor] = []

    def withhold(_: torch.nn.Module, args: tuple[torch.Tensor]) -> torch.Tensor:
        inputs.append(args[0])
        # For an empty batch torch sends zeros of the input's dtype, and for any other, statistics of this one.
        return args[0][:0].to(torch.promote_types(args[0].dtype, torch.float32))

    def pass_on(_: torch.nn.Module, args: Any, output: torch.Tensor) -> torch.Tensor:
        return torch.cat([output.to(inputs[-1].dtype), inputs.pop()])  # keeps its backward, and that collective

    undo.enter_context(module.register_forward_pre_hook(withhold))
    undo.enter_context(module.register_forward_hook(pass_on))
