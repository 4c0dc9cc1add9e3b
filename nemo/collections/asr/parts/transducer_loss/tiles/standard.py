# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Tiles of ``RNNTJoint``'s own network: an activation, dropout and one linear layer, differentiated by hand."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd.function import once_differentiable

from nemo.collections.asr.parts.transducer_loss.batch import TransducerBatch
from nemo.collections.asr.parts.transducer_loss.lattice_loss import arc_columns, solve_lattice
from nemo.collections.asr.parts.transducer_loss.objective import Objective
from nemo.collections.asr.parts.transducer_loss.tiles import cells as tile_cells
from nemo.collections.asr.parts.transducer_loss.tiles.dropout import DropoutBits

if TYPE_CHECKING:
    from nemo.collections.asr.modules.rnnt import RNNTJoint

__all__ = ['has_standard_layers', 'standard_losses']


# Each activation in place, and its backward pass from the gradient and the result.
_ACTIVATIONS: dict[type, tuple[Any, Any]] = {
    torch.nn.ReLU: (torch.relu_, lambda gradient, result: torch.ops.aten.threshold_backward(gradient, result, 0)),
    torch.nn.Tanh: (torch.tanh_, torch.ops.aten.tanh_backward),
    torch.nn.Sigmoid: (torch.sigmoid_, torch.ops.aten.sigmoid_backward),
}


def has_standard_layers(joint: 'RNNTJoint') -> bool:
    """Whether the joint's network is laid out as ``RNNTJoint`` builds it."""
    if type(joint.joint_net) is not torch.nn.Sequential:
        return False
    types = [type(layer) for layer in joint.joint_net]
    is_laid_out = types[1:] in ([torch.nn.Linear], [torch.nn.Dropout, torch.nn.Linear]) and types[0] in _ACTIVATIONS
    return is_laid_out and joint.joint_net[-1].bias is not None


def standard_losses(
    joint: 'RNNTJoint', f: torch.Tensor, g: torch.Tensor, batch: TransducerBatch, objective: Objective
) -> torch.Tensor:
    """Each utterance's loss, from the projections: [batch, frames, hidden] and [batch, tokens + 1, hidden]."""
    device, last = f.device.type, joint.joint_net[-1]
    dtype = torch.promote_types(f.dtype, g.dtype)
    if torch.is_autocast_enabled(device) and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device)
    inputs = f.to(dtype).flatten(0, 1).contiguous(), g.to(dtype).flatten(0, 1).contiguous(), last.weight, last.bias
    needs_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    with torch.autocast(device, enabled=False):
        tiles = _Tiles(joint, inputs[0], batch, objective)
        losses: torch.Tensor = _StandardFunction.apply(*inputs, tiles, needs_gradient)
    return losses


class _Tiles:
    """The joint's settings at the time of the forward pass, and the cells that aren't padding, numbered in order."""

    def __init__(self, joint: 'RNNTJoint', f: torch.Tensor, batch: TransducerBatch, objective: Objective) -> None:
        self.batch, self.objective = batch, objective
        self.shape = _, frames, width = len(batch.frames), max(batch.frames), max(batch.tokens) + 1
        self.count = sum(t * (u + 1) for t, u in zip(batch.frames, batch.tokens, strict=True))
        self.size = tile_cells.cells_per_tile(f.device, f.shape[1], batch.logits.shape[3])

        widths = batch.token_lengths + 1
        counts = batch.frame_lengths * widths
        self.utterances = torch.repeat_interleave(counts, output_size=self.count)
        within = torch.arange(self.count, device=f.device) - (counts.cumsum(0) - counts)[self.utterances]
        widths = widths[self.utterances]
        positions = within % widths
        self.f_rows = torch.add(within // widths, self.utterances, alpha=frames)
        self.g_rows = torch.add(positions, self.utterances, alpha=width)
        self.in_padded = torch.add(positions, self.f_rows, alpha=width)
        self.columns = arc_columns(batch, objective)[:, 0].flatten(0, 1)[self.g_rows]

        activation, *dropouts, _ = joint.joint_net
        self.activate, self.activation_backward = _ACTIVATIONS[type(activation)]
        probability = sum(layer.p for layer in dropouts if layer.training)
        self.dropout = DropoutBits(probability, self.count, f, 8 * self.size) if probability else None
        self.is_normalised = not f.is_cuda if joint.log_softmax is None else joint.log_softmax
        # The loss normalises anyway, so the joint's log-softmax shows only by its temperature and in the clamp.
        self.bias_gain = 1 / float(joint.temperature) if self.is_normalised else 1.0
        self.gain = self.bias_gain * (self.dropout.gain if self.dropout else 1.0)

    def run(
        self, inputs: list[torch.Tensor], cells: slice | torch.Tensor, f_rows: torch.Tensor, g_rows: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor, torch.Tensor]:
        """The hidden units, their dropout masks, the units that those leave, and the logits."""
        f, g, weight, bias = inputs
        hidden = self.activate(f.index_select(0, f_rows).add_(g.index_select(0, g_rows)))
        masks = self.dropout.masks(cells) if self.dropout else None
        kept = hidden if masks is None else hidden * masks
        return hidden, masks, kept, torch.addmm(bias, kept, weight.T, beta=self.bias_gain, alpha=self.gain)


class _StandardFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> torch.Tensor:
        *leaves, tiles, needs_gradient = arguments
        inputs, objective = [leaf.to(leaves[0].dtype) for leaf in leaves], tiles.objective
        num_arcs, dtype = tiles.columns.shape[1], tile_cells.exact_dtype(leaves[0].dtype)
        # One plane for each score: reductions over a short innermost dimension are several times slower.
        planes = leaves[0].new_zeros(num_arcs + objective.num_durations, math.prod(tiles.shape), dtype=dtype)
        planes[:num_arcs] = -math.inf
        for start in range(0, tiles.count, tiles.size):
            cells = slice(start, start + tiles.size)
            logits = tiles.run(inputs, cells, tiles.f_rows[cells], tiles.g_rows[cells])[-1]
            scores = tile_cells.read_scores(logits, tiles.columns[cells], objective)
            planes.index_copy_(1, tiles.in_padded[cells], scores.T)
            del logits

        scores = planes.view(-1, *tiles.shape).movedim(0, -1)
        token_scores, duration_scores = scores[..., :num_arcs], scores[..., num_arcs:]
        losses = solve_lattice(token_scores, duration_scores, tiles.batch, objective, needs_gradient)[0]
        if needs_gradient:
            ctx.save_for_backward(*leaves, planes.index_select(1, tiles.in_padded))
            ctx.tiles = tiles
        return losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scales: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        *leaves, flows = ctx.saved_tensors
        with torch.autocast(flows.device.type, enabled=False):
            return *_gradients(ctx.tiles, leaves, ctx.needs_input_grad[:4], flows, scales), None, None


def _gradients(
    tiles: _Tiles, leaves: list[torch.Tensor], needed: tuple[bool, ...], flows: torch.Tensor, scales: torch.Tensor
) -> list[torch.Tensor | None]:
    inputs = [leaf.to(leaves[0].dtype) for leaf in leaves]
    d_f, d_g, d_weight, d_bias = gradients = [
        torch.zeros_like(leaf, dtype=flows.dtype) if is_needed else None
        for leaf, is_needed in zip(leaves, needed, strict=True)
    ]
    visited = tile_cells.is_visited(flows[: tiles.columns.shape[1]].sum(0)).nonzero()[:, 0]  # waits for the device
    per_cell = [tensor[visited] for tensor in (tiles.f_rows, tiles.g_rows, tiles.columns, flows.T)]
    per_cell += [scales[tiles.utterances[visited], None], visited]
    for start in range(0, len(visited), tiles.size):
        f_rows, g_rows, columns, flow, scale, cells = (tensor[start : start + tiles.size] for tensor in per_cell)
        hidden, masks, kept, logits = tiles.run(inputs, cells, f_rows, g_rows)
        d_logits = tile_cells.logit_gradient(logits, columns, flow, scale, tiles.objective)
        if tiles.is_normalised and tiles.objective.clamp > 0:  # only a clamped gradient doesn't add up to zero
            d_logits.addcmul_(logits.softmax(1, dtype=flows.dtype), d_logits.sum(1, keepdim=True), value=-1)
        del logits
        if d_bias is not None:
            d_bias += d_logits.sum(0)
        d_logits = d_logits.to(kept.dtype)
        if d_weight is not None and d_weight.dtype == kept.dtype:
            d_weight.addmm_(d_logits.T, kept)
        elif d_weight is not None:
            d_weight += d_logits.T @ kept
        if d_f is not None or d_g is not None:
            d_hidden = d_logits @ inputs[2]
            d_sum = tiles.activation_backward(d_hidden if masks is None else d_hidden.mul_(masks), hidden)
            d_sum = d_sum.to(flows.dtype)
            for gradient, rows in (d_f, f_rows), (d_g, g_rows):
                if gradient is not None:
                    gradient.index_add_(0, rows, d_sum)
            del d_hidden, d_sum
        del hidden, masks, kept, d_logits  # or two tiles would be alive at once
    gains = tiles.gain, tiles.gain, tiles.gain, tiles.bias_gain
    return [None if one is None else one.mul_(gain) for one, gain in zip(gradients, gains, strict=True)]
