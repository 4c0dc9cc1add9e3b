# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What a tile does with its [cells, outputs] logits, whichever code computed them."""

import torch

from nemo.collections.asr.parts.transducer_loss.objective import Objective

__all__ = ['cells_per_tile', 'exact_dtype', 'is_visited', 'logit_gradient', 'read_scores']


# On a CPU a tile should stay in the cache between its passes. Elsewhere, each tile costs kernel launches.
_CPU_TILE_BYTES = 2**24
_ACCELERATOR_TILE_BYTES = 2**28
_FEWEST_CELLS = 512  # with fewer, a product spends its time reading the weights


def cells_per_tile(device: torch.device, hidden: int, outputs: int) -> int:
    """As many cells as fit the device's budget, with two copies of their logits and three of their hidden units."""
    budget = _CPU_TILE_BYTES if device.type == 'cpu' else _ACCELERATOR_TILE_BYTES
    return max(_FEWEST_CELLS, budget // (4 * (2 * outputs + 3 * hidden)))


def exact_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type in which scores and gradients are summed."""
    return torch.promote_types(dtype, torch.float32)


def is_visited(visits: torch.Tensor) -> torch.Tensor:
    """Whether the share of alignments that pass a cell shows in the gradient: above 2**-30 in float32.

    NaN counts, so that loss scaling sees an overflow.
    """
    return ~(visits <= torch.finfo(visits.dtype).eps / 128)


def read_scores(logits: torch.Tensor, columns: torch.Tensor, objective: Objective) -> torch.Tensor:
    """The log-probabilities of the tokens in ``columns``, followed by those of TDT's durations."""
    dtype, size = exact_dtype(logits.dtype), logits.shape[1] - objective.num_durations
    scores = logits[:, :size].log_softmax(1, dtype=dtype).gather(1, columns)
    if not objective.num_durations:
        return scores
    return torch.cat([scores, logits[:, size:].log_softmax(1, dtype=dtype)], 1)


def logit_gradient(
    logits: torch.Tensor, columns: torch.Tensor, flows: torch.Tensor, scales: torch.Tensor, objective: Objective
) -> torch.Tensor:
    """The gradient of the scaled losses, in ``exact_dtype``.

    Args:
        logits: [cells, outputs].
        columns: Each cell's outputs that are arcs.
        flows: What ``solve_lattice`` left in place of the result of ``read_scores``.
        scales: The gradient of each cell's utterance's loss, [cells, 1].
        objective: The loss's settings.
    """
    is_clamped = objective.clamp > 0
    flows = flows if is_clamped else flows * scales  # spares a pass over the large gradient
    token_flows, duration_gradient = flows[:, : columns.shape[1]], flows[:, columns.shape[1] :]
    gradient = logits[:, : logits.shape[1] - objective.num_durations].softmax(1, dtype=flows.dtype)
    gradient.mul_(token_flows.sum(1, keepdim=True)).scatter_add_(1, columns, -token_flows)
    if objective.num_durations:
        gradient = torch.cat([gradient, duration_gradient], 1)
    return gradient.clamp_(-objective.clamp, objective.clamp).mul_(scales) if is_clamped else gradient
