# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The sum over all alignments of a transducer lattice, and the share of it that passes through each arc."""

import math
from collections.abc import Sequence

import torch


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
        ends = [[t + u for t, u in zip(frames, tokens, strict=True)], list(range(len(frames))), tokens]
        self._end_nodes = tuple(_to_device(ends, device))

    def leaving(self, kind: int) -> torch.Tensor:
        """A [batch, frames, tokens + 1] view of one kind's arcs, by the node that they leave. Padding stays -inf."""
        advance, emit = self._steps[kind]
        diagonal, per_kind, per_utterance, _ = self._arcs.stride()
        offset = (advance + emit) * diagonal + kind * per_kind + emit
        return self._arcs.as_strided(self._shape, (per_utterance, diagonal, diagonal + 1), offset)

    def log_likelihood(self) -> torch.Tensor:
        """Each utterance's log of the sum over its paths, which is -inf if it has none."""
        arcs, reach = self._arcs, self._reach
        for kind, (_, emit) in enumerate(self._steps):
            if emit:
                arcs[:, kind].index_put_(self._end_nodes, arcs.new_full((), -math.inf))

        alpha = torch.full_like(arcs[:, 0], -math.inf, memory_format=torch.contiguous_format)
        alpha[reach, :, 0] = 0
        windows, rows = _windows(alpha, reach), alpha[reach:].unbind()
        sources = self._positions([(reach - advance - emit, -emit) for advance, emit in self._steps])
        lowest = torch.finfo(arcs.dtype).min
        # logsumexp spelled out, so that each arc is left holding its weight relative to the best into its node.
        for n, arriving in enumerate(arcs[1 : self._diagonals].unbind(), 1):
            best = arriving.add_(windows[n].take(sources)).amax(dim=0).clamp_min_(lowest)
            torch.add(arriving.sub_(best).exp_().sum(dim=0).log_(), best, out=rows[n])
        return alpha[reach:][self._end_nodes]

    def find_flows(self) -> None:
        """Leaves in each arc the probability that a path takes it, which is the log likelihood's derivative."""
        arcs, reach, kinds = self._arcs, self._reach, len(self._steps)
        arcs[0] = arcs[self._diagonals :] = 0
        arcs /= arcs.sum(dim=1, keepdim=True).clamp_min_(1)  # only an unreachable node's weights sum to less

        visits = torch.zeros_like(arcs[:, 0], memory_format=torch.contiguous_format)
        visits.index_put_(self._end_nodes, arcs.new_ones(()))
        windows, rows, arriving = _windows(arcs, reach), visits.unbind(), arcs.unbind()
        targets = self._positions(
            [((advance + emit - 1) * kinds + kind, emit) for kind, (advance, emit) in enumerate(self._steps)]
        )
        # What flows out of a node flowed into it, shared among the arriving arcs by their weights.
        for n in range(self._diagonals - 1, 0, -1):
            arriving[n].mul_(rows[n].add_(windows[n + 1].take(targets).sum(dim=0)))

    def _positions(self, offsets: list[tuple[int, int]]) -> torch.Tensor:
        """Flat [kind, batch, column] indices into a window, given each kind's plane and its shift of column."""
        _, _, batch, width = self._arcs.shape
        device = self._arcs.device
        plane, shift = _to_device(offsets, device).T[:, :, None, None]
        utterance = torch.arange(batch, device=device)[:, None]
        # Clamped rather than wrapped, so that one utterance's NaN never reaches its neighbour.
        column = torch.clamp(torch.arange(width, device=device) + shift, 0, width - 1)
        return torch.add(column, (plane * batch + utterance) * width)


def _windows(rows: torch.Tensor, length: int) -> tuple[torch.Tensor, ...]:
    """Flat views of each run of ``length`` consecutive rows."""
    row_size = rows[0].numel()
    return torch.unbind(rows.view(-1).unfold(0, length * row_size, row_size))


def _to_device(numbers: Sequence[Sequence[int]], device: torch.device) -> torch.Tensor:
    # A blocking copy would make the host wait for the device.
    return torch.tensor(numbers).to(device, non_blocking=device.type == 'cuda')
