# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.doctor.calls import assert_offers, command

pytestmark = [pytest.mark.system, pytest.mark.skipif(sys.platform != 'linux', reason='builds a Linux library')]

DRIVER = """
#include <signal.h>
int cuInit(unsigned flags) { return START; }
int cuDriverGetVersion(int *out) { *out = API; return 0; }
int cuDeviceGetCount(int *out) { *out = 1; return 0; }
"""


def machine(folder, api=13000, start='0', cuda='13.0', numba_cuda='0.30.0', torch_does=''):
    """The variables of a machine with one GPU. Of torch and numba-cuda, only the versions are there."""
    if not shutil.which('cc'):
        pytest.skip('needs a C compiler')
    compile_it = ['cc', '-shared', '-fPIC', f'-DAPI={api}', f'-DSTART={start}', '-o', folder / 'cuda.so', '-xc', '-']
    subprocess.run(compile_it, input=DRIVER, text=True, check=True)
    files = {
        'torch/__init__.py': torch_does,
        'torch/version.py': f'cuda = {cuda!r}',
        f'numba_cuda-{numba_cuda}.dist-info/METADATA': f'Name: numba-cuda\nVersion: {numba_cuda}\n',
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return {'NUMBA_CUDA_DRIVER': str(folder / 'cuda.so'), 'PYTHONPATH': str(folder)}


def test_command_exists():
    assert_offers('env')


def test_machine_without_a_gpu_is_clean_and_torch_is_not_imported():
    answer = command('env', '--json', CUDA_VISIBLE_DEVICES='', PYTHONPROFILEIMPORTTIME='1')
    assert (answer.status, answer.json['faults'], answer.json['loss']['path']) == (0, 0, 'lattice')
    assert answer.json['versions']['torch'] and Path(answer.json['nemo']['path'], 'doctor').is_dir()
    assert 'nemo.doctor.cli' in answer.err and ' torch' not in answer.err


@pytest.mark.parametrize(
    'settings, path, cause, fix',
    [
        ({}, 'kernels', None, None),
        ({'numba_cuda': '0.9.0', 'api': 12090, 'cuda': '12.8'}, 'kernels', None, None),
        ({'numba_cuda': '0.9.0', 'cuda': '12.8'}, 'lattice', 'crashes with this driver', 'numba-cuda[cu12]'),
        ({'api': 12040}, 'lattice', 'the driver has 12.4', 'torch for CUDA 12'),
        ({'cuda': None}, 'lattice', "can't use a GPU", 'CUDA build'),
        ({'start': '803'}, 'lattice', 'CUDA error 803', 'nvidia-smi'),
        ({'start': 'raise(SIGSEGV)'}, 'none', 'killed by SIGSEGV', 'nvidia-smi'),
    ],
)
def test_loss_path_follows_the_versions(tmp_path, settings, path, cause, fix):
    answer = command('env', '--json', **machine(tmp_path, **settings))
    assert (answer.status, answer.json['loss']['path']) == (int(cause is not None), path)
    assert [cause in fault['cause'] and fix in fault['fix'] for fault in answer.found()] == [True] * answer.status


def test_segfault_in_the_trial_is_reported(tmp_path):
    answer = command('env', '--trial', **machine(tmp_path, torch_does='import ctypes; ctypes.string_at(0)'))
    assert answer.status == 1
    assert 'a trial launch was killed by SIGSEGV' in answer.out and 'loss_name=lattice' in answer.out


@pytest.mark.gpu
def test_trial_passes_on_a_gpu():
    if not (command('env', '--json').json['driver'] or {}).get('gpus'):
        pytest.skip('needs a GPU')
    answer = command('env', '--trial', '--json')
    assert answer.json['loss']['tried'] and answer.json['loss']['path'] == 'kernels', answer.out


def test_checkout_in_the_folder_is_named_as_plain_text_and_not_run(tmp_path):
    folder = tmp_path / '[red]\x1b[2J'
    (folder / 'nemo').mkdir(parents=True)
    (folder / 'nemo/__init__.py').write_text('raise SystemExit(9)')
    program = 'import os, sys; from nemo.doctor.cli import main; os.chdir(sys.argv[1]); sys.exit(main(["env"]))'
    done = subprocess.run([sys.executable, '-c', program, folder], capture_output=True, text=True, check=False)
    assert done.returncode == 1 and '\x1b' not in done.stdout
    assert r'[red]\x1b[2J/nemo: this NeMo hides the installed one' in done.stdout
    assert 'Patches (0): none' in done.stdout


@pytest.mark.parametrize('arguments', [[], ['nothing'], ['env', '--\x1b[2J']])
def test_wrong_call_exits_with_2(arguments):
    answer = command(*arguments)
    assert (answer.status, answer.out) == (2, '')
    assert 'usage: nemo-doctor' in answer.err and '\x1b' not in answer.err
