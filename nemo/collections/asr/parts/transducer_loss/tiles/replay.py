# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Tiles of any joint's own forward pass, which autograd differentiates one at a time."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.autograd.function import once_differentiable

from nemo.collections.asr.parts.transducer_loss.batch import TransducerBatch
from nemo.collections.asr.parts.transducer_loss.lattice_loss import arc_columns, solve_lattice
from nemo.collections.asr.parts.transducer_loss.objective import Objective
from nemo.collections.asr.parts.transducer_loss.tiles import cells as tile_cells
from nemo.collections.asr.parts.transducer_loss.tiles.joint_state import JointState, RandomState

if TYPE_CHECKING:
    from nemo.collections.asr.modules.rnnt import RNNTJoint

__all__ = ['Forward', 'leaves_under', 'replayed_losses']


class Forward(NamedTuple):
    """The joint's method that gives [batch, frames, positions, outputs] logits, and the state in which to call it."""

    method: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    state: JointState


class _Tile(NamedTuple):
    """A rectangle of one utterance's cells."""

    utterance: slice
    frames: slice
    positions: slice


def replayed_losses(
    forward: Forward,
    joint: 'RNNTJoint',
    f: torch.Tensor,
    g: torch.Tensor,
    batch: TransducerBatch,
    objective: Objective,
) -> torch.Tensor:
    """Each utterance's loss, from the inputs of ``forward``: [batch, frames, n] and [batch, tokens + 1, n]."""
    size = tile_cells.cells_per_tile(f.device, joint.joint_hidden, batch.logits.shape[3])
    replay = _Replay(forward, _cut(batch, size), arc_columns(batch, objective), objective)
    scores, used = replay.read_scores(f.detach(), g.detach())
    parameters = [parameter for parameter, alias in forward.state.aliases.items() if alias in used]
    needs_gradient = torch.is_grad_enabled() and bool(parameters or f.requires_grad or g.requires_grad)
    num_arcs = replay.columns.shape[3]
    losses = solve_lattice(scores[..., :num_arcs], scores[..., num_arcs:], batch, objective, needs_gradient)[0]
    if needs_gradient:
        replay.aliases = [forward.state.aliases[parameter] for parameter in parameters]
        losses = _ReplayFunction.apply(replay, losses, scores, f, g, *parameters)
    return losses


def leaves_under(output: torch.Tensor) -> set[torch.Tensor]:
    """The tensors that would get a gradient from ``output``."""
    seen: set[Any] = set()
    waiting: list[Any] = [output.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, 'variable')}


def _cut(batch: TransducerBatch, size: int) -> list[_Tile]:
    """Tiles near to squares, since those lie off the band of alignments most often."""
    tiles = []
    for index, (frames, tokens) in enumerate(zip(batch.frames, batch.tokens, strict=True)):
        columns = _even_slices(tokens + 1, max(math.isqrt(size), size // frames))
        rows = _even_slices(frames, size // math.ceil((tokens + 1) / len(columns)))
        tiles += [_Tile(slice(index, index + 1), row, column) for row in rows for column in columns]
    return tiles


def _even_slices(length: int, most: int) -> list[slice]:
    count = math.ceil(length / most)
    return [slice(length * n // count, length * (n + 1) // count) for n in range(count)]


class _Replay:
    def __init__(self, forward: Forward, tiles: list[_Tile], columns: torch.Tensor, objective: Objective) -> None:
        self.forward, self.tiles, self.columns, self.objective = forward, tiles, columns, objective
        self.aliases: list[torch.Tensor] = []
        self._random_states: list[RandomState] = []
        self._first_cells = torch.empty(0)  # the scores of each tile's, which the backward pass must find again

    def read_scores(self, f: torch.Tensor, g: torch.Tensor) -> tuple[torch.Tensor, set[torch.Tensor]]:
        """The scores of all cells, and the parameters that they depend on. DDP has to know those in advance."""
        num_arcs, used = self.columns.shape[3], set()
        shape = num_arcs + self.objective.num_durations, *self.columns.shape[:3]
        planes = f.new_zeros(shape, dtype=tile_cells.exact_dtype(f.dtype))
        planes[:num_arcs] = -math.inf
        scores = planes.movedim(0, -1)
        with self.forward.state.restored():
            for tile in self.tiles:
                if torch.is_grad_enabled():
                    self._random_states.append(RandomState(f.device))
                with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, torch.Tensor.detach):
                    logits = self._logits(f[tile.utterance, tile.frames], g[tile.utterance, tile.positions])
                used |= leaves_under(logits)
                logits = logits.detach()
                found = tile_cells.read_scores(logits, self.columns[tile].flatten(0, 2), self.objective)
                scores[tile] = found.view_as(scores[tile])
                del logits
        self._first_cells = torch.stack([scores[tile][0, 0, 0] for tile in self.tiles])
        return scores, used

    def gradients(
        self, flows: torch.Tensor, scales: torch.Tensor, leaves: list[torch.Tensor], needed: tuple[bool, ...]
    ) -> list[torch.Tensor | None]:
        """Of the two inputs and then the parameters, summed over the tiles that alignments visit."""
        f, g = leaves[:2]
        totals = [
            torch.zeros_like(leaf, dtype=flows.dtype) if is_needed else None
            for leaf, is_needed in zip(leaves, needed, strict=True)
        ]
        is_visited = tile_cells.is_visited(flows[..., : self.columns.shape[3]].sum(-1))
        wanted = torch.stack([is_visited[tile].any() for tile in self.tiles]).tolist()  # waits for the device
        first_cells, tolerance = self._first_cells.clone(), 1e-2
        for number, tile in enumerate(self.tiles):
            if not wanted[number]:
                continue
            places: tuple[Any, ...] = (tile.utterance, tile.frames), (tile.utterance, tile.positions)
            places += (...,) * len(self.aliases)
            inputs = [
                one[at].detach().requires_grad_(flag) for one, at, flag in zip((f, g), places, needed, strict=False)
            ]
            self._random_states[number].restore()
            with torch.enable_grad(), self.forward.state.restored():
                logits = self._logits(*inputs)
            columns, values = self.columns[tile].flatten(0, 2), logits.detach()
            first_cells[number] = tile_cells.read_scores(values[:1], columns[:1], self.objective)[0]
            gradient = tile_cells.logit_gradient(
                values, columns, flows[tile].flatten(0, 2), scales[tile.utterance, None], self.objective
            )
            tolerance = 0.3 if logits.element_size() == 2 else tolerance
            _add_gradients(logits, gradient, [*inputs, *self.aliases], places, totals)
            del logits, values, gradient
        if not torch.isclose(first_cells, self._first_cells, rtol=1e-2, atol=tolerance, equal_nan=True).all():
            raise RuntimeError(
                "The joint gave other logits in the backward pass than in the forward pass, so its gradient would be "
                "wrong. Something that it reads has changed in between. Set `use_tiles = False` on the joint module."
            )
        return totals

    def _logits(self, f: torch.Tensor, g: torch.Tensor) -> torch.Tensor:
        return self.forward.method(f.clone(), g.clone()).flatten(0, 2)  # it may write to its inputs


def _add_gradients(
    logits: torch.Tensor,
    gradient: torch.Tensor,
    sources: list[torch.Tensor],
    places: tuple[Any, ...],
    totals: list[torch.Tensor | None],
) -> None:
    wanted = [(one, total[at]) for one, at, total in zip(sources, places, totals, strict=True) if total is not None]
    if logits.requires_grad:
        found = torch.autograd.grad(logits, [one for one, _ in wanted], gradient.to(logits.dtype), allow_unused=True)
        for (_, total), part in zip(wanted, found, strict=True):
            if part is not None:
                total += part


class _ReplayFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, replay: _Replay, losses: torch.Tensor, flows: torch.Tensor, *leaves: torch.Tensor
    ) -> torch.Tensor:
        ctx.save_for_backward(flows, *leaves)
        ctx.replay = replay
        return losses.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scales: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        flows, *leaves = ctx.saved_tensors
        random_state = RandomState(flows.device)
        try:
            with torch.autocast(flows.device.type, enabled=False):
                return None, None, None, *ctx.replay.gradients(flows, scales, leaves, ctx.needs_input_grad[3:])
        finally:
            random_state.restore()
