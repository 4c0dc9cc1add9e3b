# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The RNNT, TDT and multi-blank losses in plain PyTorch, for any device.

The logits are by far the largest tensor, so their log-softmax is never built. The forward pass reads them piece by
piece and keeps only the few scores that are arcs of the lattice. The backward pass reads them again, and writes the
gradient straight into its one buffer. Neither touches padding.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from nemo.collections.asr.parts.transducer_loss.batch import TransducerBatch, check_batch
from nemo.collections.asr.parts.transducer_loss.lattice import Lattice
from nemo.collections.asr.parts.transducer_loss.objective import LossSettings, Objective
from nemo.collections.asr.parts.transducer_loss.pieces import Scratch, split_nodes
from nemo.collections.asr.parts.transducer_loss.triton_lattice import make_lattice

__all__ = ['LatticeLoss', 'arc_columns', 'lattice_loss', 'solve_lattice']


class LatticeLoss(torch.nn.Module):
    """A transducer loss that needs no compiled kernel, and follows the conventions of the numba ones.

    An utterance that no alignment fits gets an infinite loss and no gradient.

    Args:
        blank: The blank's index among the outputs.
        reduction: 'sum' or 'mean' over the batch; anything else gives one loss per utterance.
        durations: Makes it TDT. The frames that each of the last ``len(durations)`` outputs advances by.
        big_blank_durations: Makes it multi-blank. The frames that the outputs ``blank - 1``, ``blank - 2``, ... skip.
        fastemit_lambda: Scales the loss, and the gradient of each label's log-probability, by one plus this.
        clamp: If positive, bounds each utterance's gradient, before any reduction or scaling.
        sigma: Is taken off every token's and blank's log-probability.
        omega: For TDT, the probability that a training step takes the RNNT loss of the token logits instead.
    """

    accepts_padding = True

    def __init__(
        self,
        blank: int,
        reduction: str | None = 'mean',
        durations: Sequence[int] | None = None,
        big_blank_durations: Sequence[int] | None = None,
        fastemit_lambda: float = 0.0,
        clamp: float = -1.0,
        sigma: float = 0.0,
        omega: float = 0.0,
    ) -> None:
        super().__init__()
        self.blank, self.reduction = blank, reduction
        self.durations, self.big_blank_durations = durations, big_blank_durations
        self.fastemit_lambda, self.clamp, self.sigma, self.omega = fastemit_lambda, clamp, sigma, omega
        Objective.of(self)  # refuses bad settings now, not at the first step

    def forward(
        self, acts: torch.Tensor, labels: torch.Tensor, act_lens: torch.Tensor, label_lens: torch.Tensor
    ) -> torch.Tensor:
        """Takes logits [B, T, U + 1, V], normalised or not, with labels [B, U] and the two lengths [B]."""
        objective = Objective.of(self)
        extra_outputs = objective.num_durations, len(objective.blanks) - 1
        return lattice_loss(check_batch(acts, labels, act_lens, label_lens, self.blank, *extra_outputs), self)


def lattice_loss(batch: TransducerBatch, loss: LossSettings) -> torch.Tensor:
    """Computes what ``loss``, a ``LatticeLoss`` or one of the numba loss modules, is set up to compute."""
    objective = Objective.of(loss)
    objective.check_outputs(batch.logits.shape[3])
    needs_gradient = torch.is_grad_enabled() and batch.logits.requires_grad
    losses: torch.Tensor = _LatticeFunction.apply(batch.logits, batch, objective.for_step(), needs_gradient)
    if loss.reduction == 'sum':
        return losses.sum(dim=0, keepdim=True)
    return losses.mean(dim=0, keepdim=True) if loss.reduction == 'mean' else losses


class _LatticeFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: torch.Tensor, batch: TransducerBatch, objective: Objective, needs_gradient: bool
    ) -> torch.Tensor:
        columns = arc_columns(batch, objective)
        token_scores, duration_scores = _read_scores(logits, columns, batch, objective)
        losses, token_flows, duration_gradient = solve_lattice(
            token_scores, duration_scores, batch, objective, needs_gradient
        )
        if needs_gradient:
            ctx.save_for_backward(logits, columns, token_flows, duration_gradient)
            ctx.frames, ctx.tokens, ctx.clamp = batch.frames, batch.tokens, objective.clamp
        return losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scales: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        logits, columns, token_flows, duration_gradient = ctx.saved_tensors
        num_tokens = logits.shape[3] - duration_gradient.shape[3]
        scales = scales.view(-1, 1, 1, 1)
        if ctx.clamp > 0:
            duration_gradient = duration_gradient.clamp(-ctx.clamp, ctx.clamp)
        else:
            token_flows = token_flows * scales  # spares a pass over the large gradient

        gradient = torch.empty_like(logits, memory_format=torch.contiguous_format)
        for index, (frames, tokens) in enumerate(zip(ctx.frames, ctx.tokens, strict=True)):
            gradient[index, frames:] = 0
            gradient[index, :frames, tokens + 1 :] = 0
        per_node = token_flows.sum(dim=-1, keepdim=True), columns, -token_flows, scales.expand(*columns.shape[:3], 1)
        pieces = split_nodes(ctx.frames, ctx.tokens, logits[..., :num_tokens], gradient[..., :num_tokens], *per_node)
        scratch = Scratch(logits, token_flows.dtype)
        for part, destination, total_flow, taken_columns, taken_flows, scale in pieces:
            result = scratch.normalise(torch.softmax, part, destination)
            result.mul_(total_flow).scatter_add_(-1, taken_columns, taken_flows)
            if ctx.clamp > 0:
                result.clamp_(-ctx.clamp, ctx.clamp).mul_(scale)
            if result is not destination:
                destination.copy_(result)
        if duration_gradient.numel():
            pieces = split_nodes(ctx.frames, ctx.tokens, duration_gradient * scales, gradient[..., num_tokens:])
            for part, destination in pieces:
                destination.copy_(part)
        return gradient, None, None, None


def arc_columns(batch: TransducerBatch, objective: Objective) -> torch.Tensor:
    """[batch, frames, tokens + 1, blanks + 1]: at each node, the outputs of the blanks and then of the next label."""
    size, tokens = len(batch.frames), max(batch.tokens)
    columns = batch.labels.new_zeros(size, 1, tokens + 1, len(objective.blanks) + 1)
    for position, blank in enumerate(objective.blanks):
        columns[..., position] = blank
    columns[:, 0, :tokens, -1] = batch.labels[:, :tokens]
    return columns.expand(-1, max(batch.frames), -1, -1)


def _read_scores(
    logits: torch.Tensor, columns: torch.Tensor, batch: TransducerBatch, objective: Objective
) -> tuple[torch.Tensor, torch.Tensor]:
    """The log-probabilities of the tokens in ``columns``, -inf in the padding, and those of TDT's durations."""
    dtype = torch.promote_types(logits.dtype, torch.float32)
    num_tokens = logits.shape[3] - objective.num_durations
    # Stored as one plane for each column: reductions over a short innermost dimension are several times slower.
    token_scores = logits.new_full((columns.shape[3], *columns.shape[:3]), -math.inf, dtype=dtype).movedim(0, -1)
    duration_scores = logits.new_zeros(objective.num_durations, *columns.shape[:3], dtype=dtype).movedim(0, -1)
    scratch = Scratch(logits, dtype)
    for part, wanted, scores in split_nodes(
        batch.frames, batch.tokens, logits[..., :num_tokens], columns, token_scores
    ):
        torch.gather(scratch.normalise(torch.log_softmax, part), -1, wanted, out=scores)
    if objective.num_durations:
        for scores, part in split_nodes(batch.frames, batch.tokens, duration_scores, logits[..., num_tokens:]):
            scores.copy_(part)
    return token_scores, duration_scores.movedim(-1, 0).log_softmax(dim=0).movedim(0, -1)


def solve_lattice(
    token_scores: torch.Tensor,
    duration_scores: torch.Tensor,
    batch: TransducerBatch,
    objective: Objective,
    needs_gradient: bool,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each utterance's loss, from the [batch, frames, tokens + 1, n] log-probabilities of ``arc_columns``' outputs.

    It returns the two inputs as well. With ``needs_gradient`` they then hold the flow through each token, and the
    gradient of the duration logits.
    """
    token_scores -= objective.sigma
    duration_flows = torch.zeros_like(duration_scores)
    with torch.inference_mode():  # the lattice's steps are so small that autograd's book-keeping shows
        lattice = _build_lattice(batch, objective, token_scores, duration_scores)
        log_likelihood = lattice.log_likelihood()
        if needs_gradient:
            _add_flows(lattice, objective, token_scores.zero_(), duration_flows)
    if needs_gradient:
        token_scores[..., -1] *= 1 + objective.fastemit_lambda
        duration_scores.exp_().mul_(duration_flows.sum(dim=-1, keepdim=True)).sub_(duration_flows)
    losses = (log_likelihood * -(1 + objective.fastemit_lambda)).to(token_scores.dtype)
    return losses, token_scores, duration_scores


def _build_lattice(
    batch: TransducerBatch, objective: Objective, token_scores: torch.Tensor, duration_scores: torch.Tensor
) -> Lattice:
    arcs = objective.arcs()
    steps = [(arc.frames, arc.labels) for arc in arcs]
    lattice = make_lattice(steps, batch.frames, batch.tokens, token_scores.device)
    for kind, arc in enumerate(arcs):
        scores = lattice.leaving(kind).copy_(token_scores[..., arc.token])
        if arc.duration is not None:
            scores += duration_scores[..., arc.duration]
    return lattice


def _add_flows(lattice: Lattice, objective: Objective, by_token: torch.Tensor, by_duration: torch.Tensor) -> None:
    """Adds, at each node, the probability that a path takes each token and each duration there."""
    lattice.find_flows()
    for kind, arc in enumerate(objective.arcs()):
        by_token[..., arc.token].add_(lattice.leaving(kind))
        if arc.duration is not None:
            by_duration[..., arc.duration].add_(lattice.leaving(kind))
