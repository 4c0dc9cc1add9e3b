# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import math

import pytest

from tests.collections.asr.transducer_loss.backends import CUDA, SIMULATOR, assert_kernels_right, solve
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem

pytestmark = [pytest.mark.unit, pytest.mark.parametrize('backend', [SIMULATOR, CUDA])]


def test_tdt_loss_above_ten_thousand(backend):
    problem = make_problem('tdt', frames=[3], tokens=[4])
    problem.logits[..., : problem.blank] -= 3000
    assert_kernels_right(backend, problem, tolerance=5e-3)  # float32 resolves scores of this size to 1e-3


def test_more_labels_than_tdt_frames(backend):
    assert_kernels_right(backend, make_problem('tdt', frames=[5, 2], tokens=[2, 3], durations=[1, 2]))


@pytest.mark.parametrize('kind', KINDS)
def test_label_that_the_logits_rule_out(backend, kind):
    problem = make_problem(kind)
    problem.logits[1, ..., problem.labels[1, 0]] = -math.inf
    result = backend.run(solve, problem)
    assert result.losses.isinf().tolist() == [False, True]
    assert result.gradient[0].any() and not result.gradient[1].any()


def test_nan_logits_still_show_in_the_gradient(backend):
    """Mixed precision skips a step by that sign."""
    problem = make_problem('tdt', clamp=0.5)
    problem.logits[1, 0, 0, 0] = math.nan
    result = backend.run(solve, problem)
    assert result.gradient.isnan().flatten(1).any(dim=1).tolist() == [False, True]
