# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What a step of the joint and the loss asks of a GPU, counted on the simulated one."""

import pytest
import torch

from tests.collections.asr.transducer_loss.backends import needs_linux
from tests.collections.asr.transducer_loss.fused_steps import Step, assert_same, logged_warnings
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem
from tests.multirank import run_ranks
from tests.multirank.devices import ranks_on
from tests.multirank.simulated_gpu import SIMULATED_GPU, costs

pytestmark = [pytest.mark.integration, needs_linux]


def cost_of_a_step(kind):
    step = Step(make_problem(kind, [200, 150, 180, 120] * 4, [50, 36, 44, 28] * 4), dtype=torch.float32).to('cuda')
    step.result()  # the trial
    inputs, before = step.inputs(), costs.copy()
    step.joint(**inputs)[0].sum().backward()
    return costs - before


@pytest.mark.parametrize('kind', ['rnnt', 'tdt'])
def test_launches_do_not_grow_with_the_diagonals(kind):
    with ranks_on(SIMULATED_GPU):
        (cost,) = run_ranks(1, cost_of_a_step, kind)
    assert cost.launches.total() < 250, 'a launch for each diagonal'
    assert cost.syncs.total() <= 3


def step_with_usual_loss_name(kind, tokens):
    """The kinds of the losses' backward nodes, and the warnings."""
    step = Step(make_problem(kind, [4, 3], [tokens, 1]), dtype=torch.float32)
    usual, expected = step.joint.loss, step.true_result()
    step.to('cuda').joint.set_loss(usual)
    with logged_warnings() as warnings:
        result = {name: value.cpu() for name, value in step.result().items()}
    assert_same(result, expected, 1e-3)
    return type(step.losses().grad_fn.next_functions[0][0]).__name__, warnings, costs.launches['kernel']


@pytest.mark.parametrize('kind', KINDS)
def test_numba_kernels_stay_the_default_and_leave_triton_alone(kind):
    with ranks_on(SIMULATED_GPU):
        ((node, warnings, triton_launches),) = run_ranks(1, step_with_usual_loss_name, kind, 2)
    assert 'Numba' in node and not warnings and not triton_launches


def test_tiles_stand_in_for_the_numba_kernels():
    with ranks_on(SIMULATED_GPU):
        ((node, (warning,), triton_launches),) = run_ranks(1, step_with_usual_loss_name, 'rnnt', 1024)
    assert 'Standard' in node and "the CUDA kernels can't serve" in warning and triton_launches
