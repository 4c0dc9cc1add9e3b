# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A stand-in for libcuda, with just enough to get numba to its first question about the current context."""

import ctypes
import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

# Driver 580 has both forms of cuCtxGetDevice. Called with one argument, its second form follows a stray pointer.
_SOURCE = """
#include <signal.h>
int api = 13000;
int cuInit(unsigned flags) { return 0; }
int cuIpcOpenMemHandle(void) { return 0; }
int cuDriverGetVersion(int *out) { *out = api; return 0; }
int cuDeviceGetCount(int *out) { *out = 1; return 0; }
int cuCtxGetCurrent(void **out) { *out = &api; return 0; }
int cuCtxGetDevice(int *out) { *out = 0; return 0; }
int cuCtxGetDevice_v2(int *out, void *context) { return context == &api ? cuCtxGetDevice(out) : raise(SIGSEGV); }
"""


def build(folder):
    if not shutil.which('cc'):
        pytest.skip('needs a C compiler')
    (folder / 'driver.c').write_text(_SOURCE)
    subprocess.run(['cc', '-shared', '-fPIC', '-o', folder / 'libcuda.so', folder / 'driver.c'], check=True)
    return folder / 'libcuda.so'


def old_numba():
    """A folder with a numba from before 0.63, or None if that is what is installed."""
    if Version(importlib.metadata.version('numba')) < Version('0.63'):
        return None
    folder = Path(sys.prefix, 'old-numba')
    if not folder.is_dir():
        pytest.skip(f'needs: pip install --target {folder} numba==0.61.2')
    return folder


def use(library, numba_folder):
    """Sets a rank server up with the built-in CUDA target and this driver."""
    if numba_folder:
        sys.path.insert(0, str(numba_folder))
    from tests.collections.asr.transducer_loss import numba_setups  # only now: that folder has its own numpy

    numba_setups.hide_numba_cuda()
    numba_setups.pretend_torch_has_a_stream()
    os.environ['NUMBA_CUDA_DRIVER'] = str(library)


def set_api_version(version):
    ctypes.c_int.in_dll(ctypes.CDLL(os.environ['NUMBA_CUDA_DRIVER']), 'api').value = version
