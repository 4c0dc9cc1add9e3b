# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""numba before 0.63 on driver 580, with a stand-in for libcuda and no GPU."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

pytestmark = [pytest.mark.integration, pytest.mark.skipif(sys.platform != 'linux', reason='builds a libcuda.so')]

# Driver 580 has both forms of cuCtxGetDevice. Called with one argument, its second form follows a stray pointer.
DRIVER = """
#include <signal.h>
int api = API;
int cuInit(unsigned flags) { return 0; }
int cuIpcOpenMemHandle(void) { return 0; }
int cuDriverGetVersion(int *out) { *out = api; return 0; }
int cuDeviceGetCount(int *out) { *out = 1; return 0; }
int cuCtxGetCurrent(void **out) { *out = &api; return 0; }
int cuCtxGetDevice(int *out) { *out = 0; return 0; }
int cuCtxGetDevice_v2(int *out, void *context) { return context == &api ? cuCtxGetDevice(out) : raise(SIGSEGV); }
"""
# numba-cuda takes the place of numba's built-in target through an import hook.
BUILT_IN_TARGET = """
import sys
sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__name__ != 'NumbaCudaFinder']
"""
BACKPORTED_FIX = """
from numba.cuda.cudadrv.driver import Driver
Driver._find_api = lambda driver, name: getattr(driver.lib, name)
"""
CHECK = """
from nemo.core.utils.numba_guard import check_numba_driver
check_numba_driver()
"""
# Each first step runs in a child of its own, since a segfault ends it.
FIRST_STEPS = """
import json, os, pathlib, signal, types, torch
from nemo.collections.asr.parts.numba.rnnt_loss import MultiblankRNNTLossNumba, RNNTLossNumba, TDTLossNumba
from nemo.collections.asr.parts.numba.spec_augment import SpecAugmentNumba

class PosingAsCuda(torch.Tensor):
    is_cuda = True

torch.cuda.current_stream = lambda device=None: types.SimpleNamespace(cuda_stream=0)
logits = torch.zeros(1, 2, 2, 5).as_subclass(PosingAsCuda)
batch = logits, torch.tensor([[0]]), torch.tensor([2]), torch.tensor([1])
steps = {
    'rnnt': lambda: RNNTLossNumba(4)(*batch),
    'tdt': lambda: TDTLossNumba(2, [0, 1])(*batch),
    'multiblank': lambda: MultiblankRNNTLossNumba(4, [2])(*batch),
    'spec_augment': lambda: SpecAugmentNumba(1, 1, 1, 1)(input_spec=logits[:, 0], length=torch.tensor([5])),
}
outcomes = {}
for name, step in steps.items():
    if not os.fork():
        try:
            step()
            pathlib.Path(name).write_text('finished')
        except Exception as error:
            pathlib.Path(name).write_text(f'{type(error).__name__}: {error}')
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.wait()[1])
    outcomes[name] = f'killed by {signal.Signals(-code).name}' if code else pathlib.Path(name).read_text()
pathlib.Path('outcomes.json').write_text(json.dumps(outcomes))
"""


def build_driver(folder, api=13000):
    """A libcuda with just enough to get numba to its first question about the current context."""
    if not shutil.which('cc'):
        pytest.skip('needs a C compiler')
    (folder / 'driver.c').write_text(DRIVER)
    subprocess.run(['cc', f'-DAPI={api}', '-shared', '-fPIC', '-o', 'libcuda.so', 'driver.c'], cwd=folder, check=True)
    return folder / 'libcuda.so'


def old_numba():
    """A folder with a numba from before 0.63, or None if that is what is installed."""
    if Version(importlib.metadata.version('numba')) < Version('0.63'):
        return None
    folder = Path(sys.prefix, 'old-numba')
    if not folder.is_dir():
        pytest.skip(f'needs: pip install --target {folder} numba==0.61.2')
    return folder


def run(program, folder, numba_folder, api=13000, **variables):
    paths = os.pathsep.join(os.path.abspath(path) for path in [numba_folder, *sys.path] if path is not None)
    environment = dict(os.environ, PYTHONPATH=paths, NUMBA_CUDA_DRIVER=str(build_driver(folder, api)), **variables)
    command = [sys.executable, '-c', BUILT_IN_TARGET + program]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-1000:]


@pytest.fixture(scope='module')
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp('driver')
    run(FIRST_STEPS, folder, old_numba())
    return json.loads((folder / 'outcomes.json').read_text())


@pytest.mark.parametrize('kernel', ['rnnt', 'tdt', 'multiblank', 'spec_augment'])
def test_first_step_does_not_segfault(outcomes, kernel):
    outcome = outcomes[kernel]
    assert outcome == 'finished', outcome  # PyTorch stands in for the kernels


def test_launchers_that_are_called_directly_still_raise(tmp_path):
    program = """
import inspect, pytest
from nemo.collections.asr.parts.numba.rnnt_loss import rnnt
for launch in (rnnt.rnnt_loss_gpu, rnnt.tdt_loss_gpu, rnnt.multiblank_rnnt_loss_gpu):
    with pytest.raises(RuntimeError, match='(?s)crashes with this driver.*pip install'):
        launch(**dict.fromkeys(inspect.signature(launch).parameters))
"""
    run(program, tmp_path, old_numba())


def test_older_driver_is_accepted(tmp_path):
    run(CHECK, tmp_path, old_numba(), api=12090)


def test_old_numba_with_the_fix_backported_is_accepted(tmp_path):
    run(BACKPORTED_FIX + CHECK, tmp_path, old_numba())


def test_simulator_is_accepted(tmp_path):
    run(CHECK, tmp_path, old_numba(), NUMBA_ENABLE_CUDASIM='1')


@pytest.mark.parametrize(
    'name, version, api, crashes',
    [
        ('numba', '0.62.1', 13000, True),
        ('numba', '0.62.1', 12090, False),
        ('numba', '0.63.0b1', 13000, False),
        ('numba-cuda', '0.10.0', 13010, True),
        ('numba-cuda', '0.10.1', 13010, False),
    ],
)
def test_only_the_known_versions_are_blamed(name, version, api, crashes):
    from nemo.numba_stack import known_crash

    assert bool(known_crash(name, version, api)) == crashes
