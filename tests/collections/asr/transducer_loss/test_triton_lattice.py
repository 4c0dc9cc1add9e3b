# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The lattice's Triton kernels: in Triton's interpreter, compiled without a GPU, and on a GPU if there is one."""

import importlib.util
import math
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from tests.collections.asr.transducer_loss.backends import (
    Backend,
    assert_close,
    needs_gpu,
    needs_linux,
    solve,
)
from tests.collections.asr.transducer_loss.fused_steps import Step, assert_same, logged_warnings
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem, path_sum, random_problem
from tests.multirank import run_ranks

pytestmark = [pytest.mark.integration, needs_linux]

PACKAGE = 'nemo.collections.asr.parts.transducer_loss'
# Installed apart where torch didn't bring it, so that NeMo's other uses of Triton stay as they are.
APART = Path(os.environ.get('TRITON_DIR', Path(sys.prefix, 'triton')))
needs_triton = pytest.mark.skipif(
    not APART.is_dir() and not importlib.util.find_spec('triton'), reason=f'needs: pip install --target {APART} triton'
)
with_kernels = pytest.mark.parametrize(
    'device', [pytest.param('cpu', id='interpreter'), pytest.param('cuda', marks=[pytest.mark.gpu, needs_gpu])]
)


def import_triton(interpreted):
    """Anew, since the interpreter is chosen as its functions are defined. For a process that ends with the test."""
    os.environ.update(TRITON_INTERPRET=str(int(interpreted)), TRITON_CACHE_DIR=tempfile.mkdtemp(dir='.'))
    for name in [name for name in sys.modules if name.split('.')[0] == 'triton' and not name.startswith('triton._C')]:
        del sys.modules[name]
    if APART.is_dir() and 'triton._C.libtriton' not in sys.modules:
        sys.path.insert(0, str(APART))
    return importlib.import_module(f'{PACKAGE}.triton_kernels')


def interpreted(function, *args):
    import_triton(interpreted=True)
    importlib.import_module(f'{PACKAGE}.triton_lattice')._DEVICE_TYPES.add('cpu')
    with np.errstate(all='ignore'):  # the interpreter is NumPy, which remarks on the log of 0
        return function('cpu', *args)


def run(device, function, *args):
    return run_ranks(1, interpreted, function, *args)[0] if device == 'cpu' else function(device, *args)


def solve_by_kernels(device, problems, block=128):
    """Without the trial, which would hide a fault behind the stand-in."""
    kernels, choice = (importlib.import_module(f'{PACKAGE}.triton_{name}') for name in ('kernels', 'lattice'))
    with (
        mock.patch(f'{PACKAGE}.lattice_loss.make_lattice', choice.TritonLattice),
        mock.patch.object(kernels, '_BLOCK', block),
    ):
        return [solve(Backend(device), problem, loss_name='lattice') for problem in problems]


@needs_triton
@with_kernels
@pytest.mark.parametrize('block, seeds', [(128, range(25)), (2, range(25, 40))], ids=['one block', 'several blocks'])
def test_random_problems_equal_the_path_sum(device, block, seeds):
    problems = [random_problem(seed) for seed in seeds]
    for problem in problems:
        problem.logits = problem.logits.double()
    for problem, result in zip(problems, run(device, solve_by_kernels, problems, block), strict=True):
        torch.testing.assert_close(result[:2], path_sum(problem), rtol=1e-10, atol=1e-10)


@needs_triton
@with_kernels
def test_transcript_longer_than_a_cuda_block(device):
    problem = make_problem('tdt', frames=[2], tokens=[1030])
    assert_close(run(device, solve_by_kernels, [problem])[0], *path_sum(problem))


@needs_triton
@with_kernels
def test_nan_and_minus_infinity_stay_in_their_utterances(device):
    problem = make_problem('multiblank', frames=[5, 5, 5, 4], tokens=[2, 2, 2, 1])
    losses, gradient = path_sum(problem)
    problem.logits[0, 2, 1] = problem.logits[3, 4] = math.nan
    problem.logits[2, ..., : problem.blank - 2] = -math.inf
    (result,) = run(device, solve_by_kernels, [problem])
    assert result.losses[0].isnan() and result.gradient[0].isnan().any()
    assert result.losses[2] == math.inf and not result.gradient[2].any()
    assert_same((result.losses[1::2], result.gradient[1::2]), (losses[1::2], gradient[1::2]))


def fused_steps(device, kind, spoil=None):
    """Two steps through the guard: their warnings, and how often the backward kernel was launched."""
    kernels, step = importlib.import_module(f'{PACKAGE}.triton_kernels'), Step(make_problem(kind)).to(device)
    launch = mock.Mock(side_effect=spoil or kernels.run_backward)
    with (
        mock.patch.object(kernels, 'run_backward', launch),
        logged_warnings() as warnings,
        mock.patch(f'{PACKAGE}.triton_lattice._verdicts', {}),
    ):
        for _ in range(2):
            assert_same(step.result(), step.true_result(), 1e-10)
    return warnings, launch.call_count


@needs_triton
@with_kernels
@pytest.mark.parametrize('kind', KINDS)
def test_kernels_pass_their_trial_once_and_serve_the_tiles(device, kind):
    assert run(device, fused_steps, kind) == ([], 3)


def fail(error, *_):
    if error:
        raise error


@needs_triton
@with_kernels
@pytest.mark.parametrize(
    'error, cause',
    [(RuntimeError('Failed to find C compiler'), 'C compiler'), (None, 'gradient is wrong')],
    ids=['error', 'wrong result'],
)
def test_pytorch_stands_in_with_one_warning(device, error, cause):
    (warning,), launches = run(device, fused_steps, 'rnnt', partial(fail, error))
    assert cause in warning and launches == 1


def solve_without_triton(error):
    choice, problem = importlib.import_module(f'{PACKAGE}.triton_lattice'), make_problem()
    choice._DEVICE_TYPES.add('cpu')
    sys.modules['triton'] = None
    with mock.patch.object(choice, '_trial', side_effect=error), pytest.raises(type(error)):
        solve(Backend('cpu'), problem)
    assert not choice._verdicts
    with logged_warnings() as warnings:
        assert_close(solve(Backend('cpu'), problem), *path_sum(problem))
    return warnings


def test_full_memory_is_no_verdict_and_a_missing_triton_is_no_fault():
    assert run_ranks(1, solve_without_triton, RuntimeError('Triton Error [CUDA]: out of memory')) == [[]]


def compile_kernels(capability, kinds):
    """Each kernel's PTX, and the size of its cubin."""
    kernels, built = import_triton(interpreted=False), []
    import triton
    from triton.backends.compiler import GPUTarget

    constants = {'KINDS': kinds, 'BLOCK': kernels._BLOCK}
    types = dict.fromkeys(kernels._SIZES, 'i32') | {'steps': '*i64', 'lengths': '*i64'}
    types |= dict.fromkeys(constants, 'constexpr')
    for kernel in kernels._forward_kernel, kernels._backward_kernel:
        signature = {name: types.get(name, '*fp64') for name in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, signature, constants)
        code = triton.compile(source, target=GPUTarget('cuda', capability, 32), options=kernels._OPTIONS).asm
        built.append((code['ptx'], len(code['cubin'])))
    return built


@needs_triton
@pytest.mark.parametrize('kinds', [2, 4, 16], ids=['rnnt', 'multiblank', 'tdt'])
@pytest.mark.parametrize('capability', [80, 90, 100, 120])
def test_kernels_compile(capability, kinds):
    for ptx, size in run_ranks(1, compile_kernels, capability, kinds)[0]:
        assert f'.target sm_{capability}' in ptx and size
        # The interpreter can't show a missing barrier, nor a load through the cache that doesn't see stores.
        assert 'bar.sync' in ptx and 'ld.global.nc' not in ptx
