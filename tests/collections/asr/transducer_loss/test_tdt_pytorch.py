# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.transducer_loss.backends import CPU, CUDA, assert_right
from tests.collections.asr.transducer_loss.reference import make_problem

pytestmark = pytest.mark.unit


@pytest.mark.parametrize('backend', [CPU, CUDA])
class TestTdtPytorch:
    def test_ordinary_batch(self, backend):
        assert_right(backend, make_problem('tdt', sigma=0.05), loss_name='tdt_pytorch')

    def test_loss_above_a_thousand(self, backend):
        problem = make_problem('tdt')
        problem.logits[..., : problem.blank] -= 800
        assert_right(backend, problem, loss_name='tdt_pytorch', tolerance=1e-3)

    def test_no_path(self, backend):
        problem = make_problem('tdt', frames=[5, 2], tokens=[2, 3], durations=[1, 2])
        assert_right(backend, problem, loss_name='tdt_pytorch')
