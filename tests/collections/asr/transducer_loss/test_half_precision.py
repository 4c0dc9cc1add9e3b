# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest
import torch

from tests.collections.asr.transducer_loss.backends import CPU, CUDA, SIMULATOR, assert_kernels_right, loss_class
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem

pytestmark = [
    pytest.mark.unit,
    pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float16], ids=['bf16', 'fp16']),
]

# The loss must be as exact as in float32. The gradient is rounded once, to the logits' own type.
ROUNDING = 1e-2


def rounded(problem, dtype):
    problem.logits = problem.logits.to(dtype)
    return problem


@pytest.mark.parametrize('backend', [CPU, CUDA])
def test_binding_variable_does_not_change_the_loss(backend, dtype, monkeypatch):
    import nemo.collections.asr  # noqa: F401 (numba reads the variable on import, and is not under test here)

    monkeypatch.setenv('NUMBA_CUDA_USE_NVIDIA_BINDING', '1')
    assert_kernels_right(backend, rounded(make_problem(frames=[100], tokens=[2]), dtype), tolerance=ROUNDING)


@pytest.mark.parametrize('backend', [SIMULATOR, CUDA])
@pytest.mark.parametrize('kind', KINDS)
def test_loss_classes_compute_in_float32(backend, kind, dtype):
    assert_kernels_right(backend, rounded(make_problem(kind), dtype), make_loss=loss_class, tolerance=ROUNDING)
