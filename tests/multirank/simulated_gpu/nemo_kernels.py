# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Stands in for what NeMo runs on a GPU outside torch: the transducer losses' numba kernels, and CUDA graphs.

Only the launchers are replaced, so the code around them runs. The losses are written here afresh, to serve on a NeMo
that has no other.
"""

import random

import torch
from torch.nn.functional import pad

from tests.multirank.simulated_gpu.placement import DeviceFault, count_sync, unchecked

_IMPOSSIBLE = -1e30  # minus infinity would make gradients NaN


def install():
    from nemo.collections.asr.parts.numba.rnnt_loss import rnnt
    from nemo.collections.common.parts.optional_cuda_graphs import WithOptionalCudaGraphs
    from nemo.core.utils import cuda_python_utils

    rnnt.rnnt_loss_gpu = rnnt.multiblank_rnnt_loss_gpu = _rnnt
    rnnt.tdt_loss_gpu = _tdt
    WithOptionalCudaGraphs.cuda_graphs_mode = property(lambda self: None, lambda self, mode: None)
    if driver := getattr(cuda_python_utils, 'cuda', None):
        driver.cuDriverGetVersion = lambda: (driver.CUresult.CUDA_SUCCESS, 0)  # too old for conditional graphs


def _rnnt(acts, grads, blank_label, big_blank_durations=(), sigma=0, **batch):
    def arcs(tokens, said):
        blanks = [(frames, tokens[..., blank_label - n]) for n, frames in enumerate([1, *big_blank_durations])]
        return [(frames, weight - sigma) for frames, weight in blanks], [(0, said - sigma)]

    _launch(arcs, [acts], [grads], **batch)


def _tdt(label_acts, duration_acts, label_grads, duration_grads, blank_label, durations, sigma, omega, **batch):
    if random.uniform(0, 1) < omega:
        return _rnnt(label_acts, label_grads, blank_label, **batch)

    def arcs(tokens, said, lasting):
        weights = list(zip(durations, (lasting - sigma).unbind(-1), strict=True))
        blanks = [(frames, tokens[..., blank_label] + weight) for frames, weight in weights if frames]
        return blanks, [(frames, said + weight) for frames, weight in weights]

    _launch(arcs, [label_acts, duration_acts], [label_grads, duration_grads], **batch)


def _launch(arcs, inputs, gradients, labels, input_lengths, label_lengths, costs, fastemit_lambda, clamp, num_threads):
    """Fills in `costs` and `gradients`. `arcs` gives the frames and log-weights of the blank and the label arcs."""
    count_sync()  # each launcher waits for its stream
    with unchecked():
        if not input_lengths.all():
            raise DeviceFault('an utterance has no frame, so the kernels would read out of bounds')
    with unchecked(), torch.inference_mode(False), torch.enable_grad(), torch.autocast('cuda', enabled=False):
        logits, *others = leaves = [one.detach().double().clone().requires_grad_() for one in inputs]
        tokens = logits.log_softmax(-1)
        index = pad(labels, (0, 1))[:, None, : tokens.shape[2], None].expand(*tokens.shape[:3], 1).clone()
        said = tokens.gather(-1, index)[..., 0]
        said = said + fastemit_lambda * (said - said.detach())
        losses = -_log_likelihoods(*arcs(tokens, said, *others), input_lengths.tolist(), label_lengths.tolist())
        found = torch.autograd.grad(losses.sum(), leaves) if gradients[0] is not None else ()
    with unchecked():
        costs.copy_(losses.detach() * (1 + fastemit_lambda))
        for gradient, value in zip(gradients, found, strict=False):
            gradient.copy_(value)
        if found and clamp > 0:
            gradients[0].clamp_(-clamp, clamp)


def _log_likelihoods(blanks, labels, frame_counts, label_counts):
    """The forward algorithm, a frame at a time. Each weight is [batch, frame, label position]."""
    like = blanks[0][1]
    alphas = []
    for now in range(like.shape[1]):
        ways = [pad(torch.zeros_like(like[:, 0, :1]), (0, like.shape[2] - 1), value=_IMPOSSIBLE)] if now == 0 else []
        for arcs, step in (blanks, 0), (labels, 1):
            for frames, weight in arcs:
                if 0 < frames <= now:
                    ways.append(pad(alphas[-frames] + weight[:, now - frames], (step, -step), value=_IMPOSSIBLE))
        alpha = torch.stack(ways or [torch.full_like(like[:, 0], _IMPOSSIBLE)]).logsumexp(0)
        for weight in (weight for frames, weight in labels if frames == 0):
            along = pad(weight[:, now], (1, -1)).cumsum(1)
            alpha = (alpha - along).logcumsumexp(1) + along
        alphas.append(alpha)

    def ending(row, end, count):
        last_arcs = [(end - frames, weight) for frames, weight in blanks if frames <= end]
        return torch.stack([alphas[at][row, count] + weight[row, at, count] for at, weight in last_arcs]).logsumexp(0)

    return torch.stack(
        [ending(row, *counts) for row, counts in enumerate(zip(frame_counts, label_counts, strict=True))]
    )
