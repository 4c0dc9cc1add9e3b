# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys
# numba-cuda takes the place of the built-in target through an import hook.
sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__name__ != 'NumbaCudaFinder']

import nemo.collections.asr
from nemo.collections.asr.losses.rnnt import NUMBA_RNNT_AVAILABLE
print('available:', NUMBA_RNNT_AVAILABLE, os.environ['NUMBA_CUDA_USE_NVIDIA_BINDING'])
"""


@pytest.mark.integration
def test_asr_imports_with_the_variable_set_on_the_built_in_target():
    environment = dict(os.environ, NUMBA_CUDA_USE_NVIDIA_BINDING='1', PYTHONPATH=os.pathsep.join(sys.path))
    result = subprocess.run([sys.executable, '-c', PROGRAM], env=environment, capture_output=True, text=True)
    if result.returncode:
        pytest.fail(f'The import failed: {result.stderr[-500:]}')
    assert 'available: True 1' in result.stdout
