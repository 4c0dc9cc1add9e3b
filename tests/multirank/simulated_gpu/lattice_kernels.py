# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Stands in for the module of the lattice's Triton kernels, whether or not Triton is installed."""

import sys

import numpy as np

from tests.multirank.simulated_gpu.placement import HOST, DeviceFault, count_launch, place, unchecked


def install():
    sys.modules['nemo.collections.asr.parts.transducer_loss.triton_kernels'] = sys.modules[__name__]


def run_forward(*tensors):
    arcs, alpha, steps, lengths = _launch(tensors)
    alpha[0, :, 0] = 0
    for kind, source, target in _arcs(steps, lengths, order=1):
        alpha[target] = np.logaddexp(alpha[target], alpha[source] + arcs[:, kind][target])


def run_backward(*tensors):
    arcs, alpha, beta, flows, steps, lengths = _launch(tensors)
    ends = lengths.sum(1), np.arange(len(lengths)), lengths[:, 1]
    beta[ends], totals = 0, np.where(alpha[ends] == -np.inf, 0, alpha[ends])
    for kind, source, target in _arcs(steps, lengths, order=-1):
        onward = arcs[:, kind][target] + beta[target]
        beta[source] = np.logaddexp(beta[source], onward)
        flows[:, kind][target] = np.exp(alpha[source] + onward - totals[source[1]])


def _launch(tensors):
    if any(place(tensor) == HOST for tensor in tensors):
        raise DeviceFault('a Triton kernel is given a host tensor')
    count_launch()
    with unchecked():
        return [tensor.numpy() for tensor in tensors]


def _arcs(steps, lengths, order):
    """Diagonal by diagonal, the nodes that each kind of arc leaves, and those that it reaches."""
    frames, tokens = lengths.T[:, :, None]
    u = np.arange(tokens.max() + 1)
    for diagonal in range(lengths.sum(1).max())[::order]:
        for kind, (advance, emit) in enumerate(steps):
            t = diagonal - u
            rows, columns = np.nonzero((t >= 0) & (t + advance + emit <= frames) & (u + emit <= tokens))
            if len(rows):
                yield kind, (diagonal, rows, columns), (diagonal + advance + emit, rows, columns + emit)
