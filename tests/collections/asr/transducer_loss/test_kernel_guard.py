# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""When the kernels can't serve a CUDA tensor, the answer is still right, and the user is told why, once."""

import logging
import random
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from tests.collections.asr.transducer_loss import stand_in_driver
from tests.collections.asr.transducer_loss.backends import (
    CUDA,
    SIMULATOR,
    Backend,
    assert_close,
    inputs,
    needs_linux,
    on_host,
    public_loss,
    solve,
)
from tests.collections.asr.transducer_loss.numba_setups import simulator
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem, path_sum, random_problem
from tests.core.test_numba_driver_check import build_driver, old_numba
from tests.multirank import run_ranks

pytestmark = [pytest.mark.integration, needs_linux]

POSING = Backend('simulator')  # outside `run`, it only makes tensors pose as CUDA ones
with_kernels = pytest.mark.parametrize('backend', [SIMULATOR, CUDA])


def solve_in_turn(backend, problems, prepare=None):
    """Each problem's result, and the warnings that NeMo logged."""
    from nemo.utils import logging as nemo_logging

    if prepare:
        prepare()
    warnings, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: warnings.append(record.getMessage())
    nemo_logging._logger.addHandler(handler)
    try:
        return [solve(backend, problem) for problem in problems], warnings
    finally:
        nemo_logging._logger.removeHandler(handler)


def routes(problems, results):
    """Checks every result, and says for each whether the kernels gave it."""
    for problem, result in zip(problems, results, strict=True):
        assert_close(result, *path_sum(problem))
    return [result.ran_kernels for result in results]


@pytest.fixture(scope='module')
def old_numba_on_driver_580(tmp_path_factory):
    return partial(stand_in_driver.use, build_driver(tmp_path_factory.mktemp('driver')), old_numba())


def test_stack_that_segfaults_is_never_entered(old_numba_on_driver_580):
    problems = [make_problem(kind) for kind in KINDS] * 2
    ((results, warnings),) = run_ranks(1, solve_in_turn, POSING, problems, preload=old_numba_on_driver_580)
    assert not any(routes(problems, results))
    (warning,) = warnings
    assert 'crashes with this driver (API 13000' in warning and 'pip install "numba-cuda[cu1' in warning


def judge_stack(api_version):
    from nemo.core.utils.numba_guard import crashing_stack

    stand_in_driver.set_api_version(api_version)
    return crashing_stack()


def test_older_driver_and_newer_numba_are_not_blamed(old_numba_on_driver_580):
    assert run_ranks(1, judge_stack, 12090, preload=old_numba_on_driver_580) == [None]
    if old_numba_on_driver_580.args[1]:
        newer = partial(stand_in_driver.use, old_numba_on_driver_580.args[0], None)
        assert run_ranks(1, judge_stack, 13000, preload=newer) == [None]


def test_install_that_cannot_launch_falls_back():
    problems = [make_problem()] * 2
    ((results, warnings),) = run_ranks(1, solve_in_turn, POSING, problems)  # ranks see no GPU
    assert routes(problems, results) == [False, False]
    (warning,) = warnings
    assert 'A trial launch' in warning and 'pip install' in warning


def spoil_tdt_gradient_kernel(error):
    from nemo.collections.asr.parts.numba.rnnt_loss.utils.cuda_utils import gpu_rnnt_kernel

    class Spoilt:
        def __getitem__(self, configuration):
            if error:
                raise error
            return lambda *arguments: None

    gpu_rnnt_kernel.compute_tdt_grad_kernel = Spoilt()


@pytest.mark.parametrize(
    'error, cause', [(TypeError('Signature mismatch'), 'TypeError: Signature mismatch'), (None, 'gradient is wrong')]
)
def test_kernel_that_does_not_compile_or_is_wrong_costs_only_its_own_loss(error, cause):
    problems = [make_problem('tdt'), make_problem('rnnt'), make_problem('tdt')]
    results, (warning,) = POSING.run(solve_in_turn, problems, partial(spoil_tdt_gradient_kernel, error))
    assert routes(problems, results) == [False, True, False]
    assert cause in warning


def run_out_of_memory_once(backend, problem):
    from nemo.collections.asr.parts.numba.rnnt_loss.utils.cuda_utils import gpu_rnnt_kernel

    kernel = gpu_rnnt_kernel.compute_tdt_grad_kernel
    spoil_tdt_gradient_kernel(RuntimeError('[2] Call to cuModuleLoadDataEx results in CUDA_ERROR_OUT_OF_MEMORY'))
    with pytest.raises(RuntimeError, match='OUT_OF_MEMORY'):
        solve(backend, problem)
    gpu_rnnt_kernel.compute_tdt_grad_kernel = kernel
    return solve(backend, problem)


def test_full_memory_is_not_held_against_the_kernels():
    assert POSING.run(run_out_of_memory_once, make_problem('tdt')).ran_kernels


@pytest.mark.parametrize('kind', KINDS)
@with_kernels
def test_long_transcript_and_the_batches_after_it(backend, kind):
    problems = [make_problem(kind, frames=[2], tokens=[1024]), make_problem(kind)]
    assert routes(problems, backend.run(solve_in_turn, problems)[0]) == [False, True]


def limit_tdt_registers():
    simulator.thread_limits['compute_tdt_betas_kernel'] = 288


def test_transcript_past_what_the_registers_allow():
    problems = [make_problem('tdt', frames=[1], tokens=[tokens]) for tokens in (288, 300)]
    results, (warning,) = POSING.run(solve_in_turn, problems, limit_tdt_registers)
    assert routes(problems, results) == [False, False]
    assert '288 tokens or more' in warning


@pytest.mark.parametrize('durations', [[0, 2, 3], [0, 2, 1], [0, 1, 1]], ids=['without 1', 'unsorted', 'repeated'])
@with_kernels
def test_unusual_tdt_durations(backend, durations):
    problems = [make_problem('tdt', frames=[6, 4], durations=durations)]
    assert routes(problems, backend.run(solve_in_turn, problems)[0]) == [False]


@with_kernels
def test_random_problems_by_whichever_route(backend):
    problems = [random_problem(seed, most_frames=5, most_tokens=3) for seed in range(40)]
    ran_kernels = routes(problems, backend.run(solve_in_turn, problems)[0])
    assert {problem.kind for problem, ran in zip(problems, ran_kernels, strict=True) if ran} == set(KINDS)


def first_call(backend, problem, how):
    _, *tensors = inputs(backend, problem)
    loss = public_loss(problem)
    random.seed(0)
    if how == 'inference':
        with torch.inference_mode():
            losses = loss(*(tensor.clone() for tensor in tensors))
    else:
        losses = checkpoint(loss, *tensors, use_reentrant=False)
    next_draw = random.random()
    if how == 'checkpoint':
        losses.sum().backward()
    return on_host(losses), next_draw, solve(backend, problem).ran_kernels


@pytest.mark.parametrize('how', ['inference', 'checkpoint'])
@with_kernels
def test_trial_goes_unnoticed_by_the_first_call(backend, how):
    problem = make_problem('tdt')
    losses, next_draw, ran_kernels = backend.run(first_call, problem, how)
    torch.testing.assert_close(losses, path_sum(problem)[0], rtol=1e-5, atol=0)
    one_draw = random.Random(0)
    one_draw.random()
    assert next_draw == one_draw.random()
    assert ran_kernels
