# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The sum over all alignments of a transducer lattice, and the share of it that passes through each arc."""

import math
from collections.abc import Sequence

import torch

__all__ = ['Lattice', 'to_device']


class Lattice:
    """A batch of lattices whose node (t, u) stands for t frames consumed and u labels emitted.

    A path runs from (0, 0) to (frames, tokens), and its last arc is a blank. Fill ``leaving(kind)`` with log scores,
    call ``log_likelihood()``, and then ``find_flows()`` if a gradient is wanted.

    An arc only leads to a later anti-diagonal t + u, so each diagonal is one vectorised step. The arcs are stored by
    the diagonal and column of the node that they reach. One array holds their scores, and later their flows.

    Args:
        steps: For each kind of arc, the frames and the labels (0 or 1) that it advances by.
        frames: Each utterance's number of frames.
        tokens: Each utterance's number of labels.
        device: Where to compute.
    """

    def __init__(
        self, steps: Sequence[tuple[int, int]], frames: list[int], tokens: list[int], device: torch.device
    ) -> None:
        self._shape = len(frames), max(frames), max(tokens) + 1
        # An arc longer than every clip overshoots the end, by however much.
        self._steps = [(min(advance, max(frames) + 1), emit) for advance, emit in steps]
        self._reach = max(advance + emit for advance, emit in self._steps)
        self._diagonals = max(frames) + max(tokens) + 1
        # Scores add up over the whole clip: at a loss of 10,000, float32 would resolve the flows only to 0.1%.
        dtype = torch.float32 if device.type == 'mps' else torch.float64
        size = self._diagonals + self._reach, len(steps), len(frames), max(tokens) + 2
        self._arcs = torch.full(size, -math.inf, dtype=dtype, device=device)
        self._arriving = self._arcs.unbind()
        # The log of the sum over the paths into each node, after `reach` diagonals of padding.
        self._alpha = torch.full_like(self._arcs[:, 0], -math.inf, memory_format=torch.contiguous_format)
        self._end_diagonals = [t + u for t, u in zip(frames, tokens, strict=True)]
        self._end_nodes = tuple(to_device([self._end_diagonals, range(len(frames)), tokens], device))

    def leaving(self, kind: int) -> torch.Tensor:
        """A [batch, frames, tokens + 1] view of one kind's arcs, by the node that they leave. Padding stays -inf."""
        advance, emit = self._steps[kind]
        diagonal, per_kind, per_utterance, _ = self._arcs.stride()
        offset = (advance + emit) * diagonal + kind * per_kind + emit
        return self._arcs.as_strided(self._shape, (per_utterance, diagonal, diagonal + 1), offset)

    def log_likelihood(self) -> torch.Tensor:
        """Each utterance's log of the sum over its paths, which is -inf if it has none."""
        arcs, alpha, reach = self._arcs, self._alpha[self._reach :], self._reach
        for kind, (_, emit) in enumerate(self._steps):
            if emit:
                arcs[:, kind].index_put_(self._end_nodes, arcs.new_full((), -math.inf))

        alpha[0, :, 0] = 0
        sources = self._positions([(reach - advance - emit, -emit) for advance, emit in self._steps])
        sums = torch.empty_like(arcs[0])
        flat_sums, folds, last_pair = sums.view(-1), _halvings(sums), sums[:2].unbind()
        windows, arriving, rows = _windows(self._alpha, reach), self._arriving, alpha.unbind()
        for n in range(1, self._diagonals):
            torch.index_select(windows[n], 0, sources, out=flat_sums)
            sums += arriving[n]
            for kept, folded in folds:
                torch.logaddexp(kept, folded, out=kept)
            torch.logaddexp(*last_pair, out=rows[n])
        return alpha[self._end_nodes]

    def find_flows(self) -> None:
        """Leaves in each arc the probability that a path takes it, which is the log likelihood's derivative."""
        arcs, alpha, reach, diagonals = self._arcs, self._alpha, self._reach, self._diagonals
        # First, each arc's share of the paths into its node. An unreachable node's arcs get 0.
        for kind, (advance, emit) in enumerate(self._steps):
            arcs[:diagonals, kind, :, emit:] += alpha[reach - advance - emit :][:diagonals, :, : alpha.shape[2] - emit]
        arcs[:diagonals].sub_(alpha[reach:, None].clamp_min_(torch.finfo(arcs.dtype).min)).exp_()
        arcs[diagonals:] = 0

        endings = alpha.zero_().index_put_(self._end_nodes, arcs.new_ones(()))
        windows, arriving, end_diagonals = _windows(arcs, reach), self._arriving, set(self._end_diagonals)
        planes = [(advance + emit - 1) * len(self._steps) + kind for kind, (advance, emit) in enumerate(self._steps)]
        targets = self._positions([(plane, emit) for plane, (_, emit) in zip(planes, self._steps, strict=True)])
        flows, visits = torch.empty_like(arcs[0]), torch.empty_like(arcs[0, :1])
        flat_flows = flows.view(-1)
        # What flows out of a node, or ends there, flowed into it.
        for n in range(diagonals - 1, 0, -1):
            torch.index_select(windows[n + 1], 0, targets, out=flat_flows)
            torch.sum(flows, dim=0, keepdim=True, out=visits)
            arriving[n].mul_(visits.add_(endings[n]) if n in end_diagonals else visits)

    def _positions(self, offsets: list[tuple[int, int]]) -> torch.Tensor:
        """Indices into a window, ordered by kind, utterance and column, from each kind's plane and column shift."""
        _, _, batch, width = self._arcs.shape
        device = self._arcs.device
        plane, shift = to_device(offsets, device).T[:, :, None, None]
        utterance = torch.arange(batch, device=device)[:, None]
        # Clamped rather than wrapped, so that one utterance's NaN never reaches its neighbour.
        column = torch.clamp(torch.arange(width, device=device) + shift, 0, width - 1)
        return torch.add(column, (plane * batch + utterance) * width).view(-1)


def _halvings(rows: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Pairs of views. Folding the second of each into the first, in turn, gathers all rows in the first two."""
    pairs, count = [], len(rows)
    while count > 2:
        pairs.append((rows[: count // 2], rows[count - count // 2 : count]))
        count -= count // 2
    return pairs


def _windows(rows: torch.Tensor, length: int) -> tuple[torch.Tensor, ...]:
    """Flat views of each run of ``length`` consecutive rows."""
    row_size = rows[0].numel()
    return torch.unbind(rows.view(-1).unfold(0, length * row_size, row_size))


def to_device(numbers: Sequence[Sequence[int]], device: torch.device) -> torch.Tensor:
    """A table of integers, copied without making the host wait for the device."""
    return torch.tensor(numbers).to(device, non_blocking=device.type == 'cuda')
