# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Runs one test body on the CPU, in numba's simulator or on a GPU."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch

from tests.collections.asr.transducer_loss.numba_setups import PosingAsCuda, use_simulator
from tests.collections.asr.transducer_loss.reference import path_sum
from tests.multirank import run_ranks

LOSS_NAMES = {'rnnt': 'default', 'tdt': 'tdt', 'multiblank': 'multiblank_rnnt'}
LOSS_CLASSES = {'rnnt': 'RNNTLossNumba', 'tdt': 'TDTLossNumba', 'multiblank': 'MultiblankRNNTLossNumba'}


@dataclass(frozen=True)
class Backend:
    name: str

    def place(self, tensor):
        return tensor.as_subclass(PosingAsCuda) if self.name == 'simulator' else tensor.to(self.name)

    def run(self, function, *args, **kwargs):
        """Calls `function(self, *args, **kwargs)`. The simulator needs a process of its own, a fresh one each time."""
        if self.name != 'simulator':
            return function(self, *args, **kwargs)
        (result,) = run_ranks(1, _result_or_refusal, function, self, *args, preload=use_simulator, **kwargs)
        if isinstance(result, ValueError):
            raise result
        return result


def _result_or_refusal(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except ValueError as error:
        return error


needs_linux = pytest.mark.skipif(sys.platform != 'linux', reason='the harness reads /proc')
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU')
CPU = pytest.param(Backend('cpu'), id='cpu')
SIMULATOR = pytest.param(Backend('simulator'), id='simulator', marks=needs_linux)
CUDA = pytest.param(Backend('cuda'), id='cuda', marks=[pytest.mark.gpu, needs_gpu])


class Result(NamedTuple):
    losses: torch.Tensor
    gradient: torch.Tensor
    ran_kernels: bool


def on_host(tensor):
    return tensor.detach().as_subclass(torch.Tensor).double().cpu()


def inputs(backend, problem):
    """The logits as a leaf, then the four arguments of a loss."""
    leaf = problem.logits.clone().requires_grad_()
    tensors = leaf, problem.labels, torch.tensor(problem.frames), torch.tensor(problem.tokens)
    return leaf, *map(backend.place, tensors)


def public_loss(problem, loss_name=None, reduction=None, training=True):
    from nemo.collections.asr.losses.rnnt import RNNTLoss

    loss = RNNTLoss(problem.blank, reduction, loss_name or LOSS_NAMES[problem.kind], dict(problem.settings))
    names = 'log_probs', 'targets', 'input_lengths', 'target_lengths'
    return lambda *tensors: loss.train(training)(**dict(zip(names, tensors, strict=True)))


def loss_class(problem, reduction='none'):
    from nemo.collections.asr.parts.numba import rnnt_loss

    return getattr(rnnt_loss, LOSS_CLASSES[problem.kind])(problem.blank, reduction=reduction, **problem.settings)


def solve(backend, problem, make_loss=public_loss, scale=0.25, **options):
    """Losses and gradient. The backward pass is scaled, as by a reduction, and the scale is taken out again."""
    leaf, *tensors = inputs(backend, problem)
    losses = make_loss(problem, **options)(*tensors)
    (scale * losses).sum().backward()
    return Result(on_host(losses), on_host(leaf.grad) / scale, 'Numba' in type(losses.grad_fn).__name__)


def assert_close(result, losses, gradient, tolerance=2e-5):
    torch.testing.assert_close(result.losses, losses, rtol=1e-5, atol=1e-5, msg='Wrong loss. {}'.format)
    torch.testing.assert_close(result.gradient, gradient, rtol=0, atol=tolerance, msg='Wrong gradient. {}'.format)


def assert_right(backend, problem, tolerance=2e-5, **options):
    result = backend.run(solve, problem, **options)
    assert_close(result, *path_sum(problem), tolerance)
    return result


def assert_kernels_right(backend, problem, **options):
    """Off the CPU, the answer must come from the kernels."""
    assert assert_right(backend, problem, **options).ran_kernels or backend.name == 'cpu'
