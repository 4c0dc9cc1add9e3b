# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

from functools import partial

import pytest

from tests.collections.asr.transducer_loss.backends import CPU, CUDA, SIMULATOR, assert_kernels_right
from tests.collections.asr.transducer_loss.reference import make_problem

pytestmark = pytest.mark.unit


def functional(problem):
    from nemo.collections.asr.parts.numba.rnnt_loss import rnnt_pytorch

    name = {'rnnt': 'rnnt_loss', 'tdt': 'tdt_loss', 'multiblank': 'multiblank_rnnt_loss'}[problem.kind]
    return partial(getattr(rnnt_pytorch, name), blank=problem.blank, reduction='none', **problem.settings)


@pytest.mark.parametrize('backend', [SIMULATOR, CUDA])
@pytest.mark.parametrize('kind', ['tdt', 'multiblank'])
@pytest.mark.parametrize('settings', [{}, {'sigma': 0.1, 'fastemit_lambda': 0.2}], ids=['plain', 'tuned'])
def test_functional_loss_with_durations(backend, kind, settings):
    assert_kernels_right(backend, make_problem(kind, **settings), make_loss=functional)


@pytest.mark.parametrize('backend', [CPU, SIMULATOR, CUDA])
def test_functional_rnnt_loss_takes_the_recipes_value_for_no_clamp(backend):
    assert_kernels_right(backend, make_problem(clamp=-1), make_loss=functional)
