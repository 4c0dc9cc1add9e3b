# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest
import torch

from tests.collections.asr.transducer_loss.backends import CUDA, SIMULATOR, inputs, on_host, public_loss
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem, path_sum


def differentiate_twice(backend, problem, weights):
    leaf, *tensors = inputs(backend, problem)
    losses = public_loss(problem)(*tensors)
    return [on_host(torch.autograd.grad(losses, leaf, w.to(losses), retain_graph=True)[0]) for w in weights]


@pytest.mark.unit
@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.parametrize('backend', [SIMULATOR, CUDA])
def test_each_backward_pass_has_its_own_weights(backend, kind):
    problem, weights = make_problem(kind), torch.tensor([[0.5, 0.0], [2.0, -1.0]])
    for gradient, weight in zip(backend.run(differentiate_twice, problem, weights), weights, strict=True):
        torch.testing.assert_close(gradient, path_sum(problem)[1] * weight.view(-1, 1, 1, 1), rtol=0, atol=5e-5)
