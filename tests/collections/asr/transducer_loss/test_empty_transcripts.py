# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest
import torch

from tests.collections.asr.transducer_loss.backends import CPU, CUDA, assert_close, public_loss, solve
from tests.collections.asr.transducer_loss.reference import make_problem, path_sum


def reference_class(problem, reduction):
    from nemo.collections.asr.losses.rnnt_pytorch import RNNTLossPytorch

    return RNNTLossPytorch(problem.blank, reduction)


@pytest.mark.unit
@pytest.mark.parametrize('make_loss', [public_loss, reference_class])
@pytest.mark.parametrize(
    'reduction, tokens, weights',
    [
        pytest.param('mean', [4, 0], [1 / 8, 1 / 2], id='mean'),
        pytest.param('mean_volume', [0, 0], [1, 1], id='volume'),
    ],
)
@pytest.mark.parametrize('backend', [CPU, CUDA])
def test_empty_transcript_counts_as_one_token(backend, make_loss, reduction, tokens, weights):
    problem, weights = make_problem(tokens=tokens), torch.tensor(weights)
    losses, gradient = path_sum(problem)
    result = backend.run(solve, problem, make_loss, reduction=reduction)
    assert_close(result, (losses * weights).sum(), gradient * weights.view(-1, 1, 1, 1))
