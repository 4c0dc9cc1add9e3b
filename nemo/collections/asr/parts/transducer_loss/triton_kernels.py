# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The lattice's two recursions as Triton kernels. Only ``triton_lattice`` imports this, since Triton is optional.

One program takes one utterance. It walks the anti-diagonals in turn, with a barrier after each, and the nodes of a
diagonal in blocks, so that any length fits. The arrays are laid out as in ``Lattice``:

    arcs:    [diagonals, kinds, batch, width], by the node that an arc reaches
    alpha:   [diagonals, batch, width], and so is beta
    steps:   [kinds, 2], the frames and labels that each kind advances by
    lengths: [batch, 2], the frames and labels of each utterance
"""

from typing import Any

import torch
import triton
import triton.language as tl

__all__ = ['run_backward', 'run_forward']


_BLOCK = 128
# No pipelining: a load must not start before the barrier that precedes it.
_OPTIONS = {'num_warps': 4, 'num_stages': 1}
# Triton would compile other code for a size of 1 or a multiple of 16, which the trial wouldn't have run.
_SIZES = ['kinds', 'batch', 'width']


def run_forward(arcs: torch.Tensor, alpha: torch.Tensor, steps: torch.Tensor, lengths: torch.Tensor) -> None:
    """Fills ``alpha``, which starts as -inf, with the log of the sum over the paths into each node."""
    _launch(_forward_kernel, arcs, alpha, steps, lengths)


def run_backward(
    arcs: torch.Tensor,
    alpha: torch.Tensor,
    beta: torch.Tensor,
    flows: torch.Tensor,
    steps: torch.Tensor,
    lengths: torch.Tensor,
) -> None:
    """Fills ``flows``, which starts as 0 and is laid out as ``arcs``. ``beta`` starts as -inf."""
    _launch(_backward_kernel, arcs, alpha, beta, flows, steps, lengths)


def _launch(kernel: Any, arcs: torch.Tensor, *arrays: torch.Tensor) -> None:
    _, kinds, batch, width = arcs.shape
    with torch.cuda.device_of(arcs):
        kernel[(batch,)](arcs, *arrays, kinds, batch, width, triton.next_power_of_2(kinds), _BLOCK, **_OPTIONS)


@triton.jit
def _log_sum_exp(terms):
    top = tl.max(terms, 0)
    top = tl.where(top == float('-inf'), 0.0, top)
    return top + tl.log(tl.sum(tl.exp(terms - top[None, :]), 0))


# The loops are `while` loops because Triton 3.6's interpreter can't give range() a tensor under NumPy 2.4.
@triton.jit(do_not_specialize=_SIZES)
def _forward_kernel(arcs, alpha, steps, lengths, kinds, batch, width, KINDS: tl.constexpr, BLOCK: tl.constexpr):
    utterance = tl.program_id(0).to(tl.int64)
    frames, tokens = tl.load(lengths + 2 * utterance), tl.load(lengths + 2 * utterance + 1)
    kind = tl.arange(0, KINDS).to(tl.int64)[:, None]
    advance, emit = tl.load(steps + 2 * kind, kind < kinds, 0), tl.load(steps + 2 * kind + 1, kind < kinds, 0)
    plane = batch.to(tl.int64) * width
    arcs += utterance * width + kind * plane
    alpha += utterance * width

    tl.store(alpha, 0.0)
    diagonal = tl.full([], 1, tl.int64)
    while diagonal <= frames + tokens:
        tl.debug_barrier()
        first, last = tl.maximum(diagonal - frames, 0), tl.minimum(diagonal, tokens)
        while first <= last:
            column = first + tl.arange(0, BLOCK)
            u = column[None, :]
            t = diagonal - u
            # An arc leaves a node with frames to go, and only a blank may use up the last of them.
            is_arc = (kind < kinds) & (u <= last) & (u >= emit) & (t >= advance) & ((t < frames) | (emit == 0))
            terms = tl.load(alpha + (diagonal - advance - emit) * plane + u - emit, is_arc, float('-inf'))
            terms += tl.load(arcs + diagonal * kinds * plane + u, is_arc, 0.0)
            tl.store(alpha + diagonal * plane + column, _log_sum_exp(terms), column <= last)
            first += BLOCK
        diagonal += 1


@triton.jit(do_not_specialize=_SIZES)
def _backward_kernel(
    arcs, alpha, beta, flows, steps, lengths, kinds, batch, width, KINDS: tl.constexpr, BLOCK: tl.constexpr
):
    utterance = tl.program_id(0).to(tl.int64)
    frames, tokens = tl.load(lengths + 2 * utterance), tl.load(lengths + 2 * utterance + 1)
    kind = tl.arange(0, KINDS).to(tl.int64)[:, None]
    advance, emit = tl.load(steps + 2 * kind, kind < kinds, 0), tl.load(steps + 2 * kind + 1, kind < kinds, 0)
    plane = batch.to(tl.int64) * width
    start = utterance * width

    end = start + (frames + tokens) * plane + tokens
    total = tl.load(alpha + end)
    total = tl.where(total == float('-inf'), 0.0, total)  # with no path, every flow is 0 as it is
    tl.store(beta + end, 0.0)
    diagonal = frames + tokens - 1
    while diagonal >= 0:
        tl.debug_barrier()
        first, last = tl.maximum(diagonal - frames + 1, 0), tl.minimum(diagonal, tokens)
        while first <= last:
            column = first + tl.arange(0, BLOCK)
            u = column[None, :]
            is_arc = (kind < kinds) & (u <= last) & (u + emit <= tokens) & (diagonal - u + advance + emit <= frames)
            reached = diagonal + advance + emit
            arc = start + (reached * kinds + kind) * plane + u + emit
            terms = tl.load(beta + start + reached * plane + u + emit, is_arc, float('-inf'))
            terms += tl.load(arcs + arc, is_arc, 0.0)
            node = start + diagonal * plane + column
            before = tl.load(alpha + node, column <= last, float('-inf'))
            tl.store(flows + arc, tl.exp(terms + (before - total)[None, :]), is_arc)
            tl.store(beta + node, _log_sum_exp(terms), column <= last)
            first += BLOCK
        diagonal -= 1
