# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.transducer_loss.backends import CUDA, SIMULATOR, assert_kernels_right
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem


@pytest.mark.unit
@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.parametrize('backend', [SIMULATOR, CUDA])
def test_clamp_bounds_the_gradient_of_every_logit(backend, kind):
    assert_kernels_right(backend, make_problem(kind, clamp=0.02))
