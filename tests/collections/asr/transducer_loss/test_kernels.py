# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The reference against sums that can be done by hand, and the kernels against the reference on ordinary input."""

import math

import pytest

from tests.collections.asr.transducer_loss.backends import CUDA, SIMULATOR, assert_close, assert_kernels_right, solve
from tests.collections.asr.transducer_loss.numba_setups import simulator
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem, path_sum

pytestmark = pytest.mark.unit


@pytest.mark.parametrize(
    'kind, settings, probability',
    [
        ('rnnt', {}, 2 * 2**-3),  # the label in either frame, and two blanks
        ('multiblank', {'big_blank_durations': [2]}, 2 * 3**-3 + 3**-2),  # or the label and one big blank
        ('tdt', {'durations': [0, 1]}, 2 * 4**-3 + 4**-2),  # or the label with duration 1, and one blank
        ('tdt', {'durations': [2]}, 0),
    ],
)
def test_reference_on_two_frames_and_one_label_with_equal_logits(kind, settings, probability):
    problem = make_problem(kind, frames=[2], tokens=[1], vocabulary=1, **settings)
    problem.logits.zero_()
    assert math.exp(-path_sum(problem)[0]) == pytest.approx(probability)


@pytest.mark.parametrize('backend', [SIMULATOR, CUDA])
@pytest.mark.parametrize('kind', KINDS)
def test_kernels_match_the_reference(backend, kind):
    sigma = {} if kind == 'rnnt' else {'sigma': 0.05}
    assert_kernels_right(backend, make_problem(kind, fastemit_lambda=0.1, **sigma))


def solve_with_every_kernel(backend, problem):
    simulator.reduce_in_kernels = True
    return solve(backend, problem)


@pytest.mark.parametrize('backend', [SIMULATOR, CUDA])
def test_kernels_normalise_more_outputs_than_a_block_has_threads(backend):
    problem = make_problem(frames=[1], tokens=[1], vocabulary=150)
    result = backend.run(solve_with_every_kernel, problem)
    assert result.ran_kernels
    assert_close(result, *path_sum(problem))
