# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

from dataclasses import replace

import pytest

from tests.collections.asr.transducer_loss.backends import CUDA, SIMULATOR, assert_close, assert_kernels_right, solve
from tests.collections.asr.transducer_loss.reference import make_problem, path_sum

pytestmark = [pytest.mark.unit, pytest.mark.parametrize('backend', [SIMULATOR, CUDA])]


def test_evaluation_always_takes_the_tdt_loss(backend):
    assert_kernels_right(backend, make_problem('tdt', omega=1.0, sigma=0.05), training=False)


def test_training_still_takes_the_rnnt_loss_of_the_tokens(backend):
    problem = make_problem('tdt', omega=1.0, sigma=0.05)
    result, tokens = backend.run(solve, problem), slice(problem.blank + 1)
    expected = path_sum(replace(problem, logits=problem.logits[..., tokens], settings={}))
    assert_close(result._replace(gradient=result.gradient[..., tokens]), *expected)
    assert not result.gradient[..., problem.blank + 1 :].any()
