# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Compiles every numba CUDA kernel, for the argument types that it is launched with. Needs libNVVM, but no GPU."""

import importlib
import pkgutil
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from tests.collections.asr.transducer_loss import numba_setups
from tests.collections.asr.transducer_loss.backends import Backend, needs_linux, solve
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem
from tests.multirank import run_ranks

pytestmark = [pytest.mark.integration, needs_linux]


def record_launches(backend):
    from nemo.collections.asr.parts.numba.spec_augment import SpecAugmentNumba

    for kind in KINDS:
        solve(backend, make_problem(kind, frames=[2, 2], tokens=[2, 1]))
    spectrogram, lengths = map(backend.place, (torch.ones(2, 3, 2), torch.tensor([2, 2])))
    SpecAugmentNumba(1, 1, freq_width=1, time_width=1)(input_spec=spectrogram, length=lengths)
    numba_setups.simulator.reduce_in_kernels = True
    solve(backend, make_problem(frames=[1], tokens=[0], vocabulary=128))
    return {function.__name__: arguments for function, arguments in reversed(numba_setups.simulator.launches)}


@pytest.fixture(scope='module')
def launches():
    return Backend('simulator').run(record_launches)


def find_kernels():
    from numba.cuda.dispatcher import CUDADispatcher

    from nemo.collections.asr.parts import numba as package

    modules = [
        importlib.import_module(m.name) for m in pkgutil.walk_packages(package.__path__, f'{package.__name__}.')
    ]
    jitted = [item for module in modules for item in vars(module).values() if isinstance(item, CUDADispatcher)]
    return {item.py_func.__name__: item.py_func for item in jitted if not item.targetoptions.get('device')}


def link(ptx, architecture):
    from cuda.bindings import nvjitlink

    linker = nvjitlink.create(1, [f'-arch=sm_{architecture}'])
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), 'kernel')
    nvjitlink.complete(linker)
    cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
    nvjitlink.get_linked_cubin(linker, cubin)
    return bytes(cubin)


def compile_kernels(launches, architecture, to_cubin):
    """Each kernel's PTX or cubin, or None if this install has no compiler."""
    import numba
    from numba import cuda
    from numba.cuda.cudadrv import nvvm

    if not nvvm.is_available():
        return None
    capability = divmod(architecture, 10)
    cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
    compiled = {}
    for name, function in find_kernels().items():
        ptx, _ = cuda.compile_ptx(function, tuple(map(numba.typeof, launches[name])), cc=capability)
        compiled[name] = link(ptx, architecture) if to_cubin else ptx
    return compiled


def test_every_kernel_compiles_on_the_built_in_target(launches, tmp_path):
    built_in = partial(numba_setups.use_built_in_target, tmp_path)
    (compiled,) = run_ranks(1, compile_kernels, launches, 90, False, preload=built_in)
    if compiled is None:
        pytest.skip('needs libNVVM')
    assert compiled.keys() == launches.keys()
    assert all('.entry' in ptx and '.target sm_90' in ptx for ptx in compiled.values())


@pytest.mark.skipif(not numba_setups.HAS_NUMBA_CUDA, reason='needs numba-cuda')
@pytest.mark.parametrize('architecture', [80, 90, 100, 120])
def test_every_kernel_reaches_cubin_with_numba_cuda(launches, architecture):
    (compiled,) = run_ranks(1, compile_kernels, launches, architecture, True)
    assert compiled.keys() == launches.keys()
    assert all(cubin.startswith(b'\x7fELF') for cubin in compiled.values())
