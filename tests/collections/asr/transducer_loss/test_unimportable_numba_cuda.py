# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import subprocess
import sys

import pytest

PROGRAM = """
import sys

class Mismatched:
    def find_spec(self, name, path, target=None):
        if name == 'numba.cuda':
            raise AttributeError('made for another numba')

sys.meta_path.insert(0, Mismatched())

from tests.collections.asr.transducer_loss.backends import Backend, assert_right
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem

for kind in KINDS:
    assert_right(Backend('cpu'), make_problem(kind, fastemit_lambda=0.1))
"""


@pytest.mark.integration
def test_losses_work_and_warn_once():
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path))
    result = subprocess.run([sys.executable, '-c', PROGRAM], env=environment, capture_output=True, text=True)
    if result.returncode:
        pytest.fail(f'The program failed: {result.stderr[-500:]}')
    output = result.stdout + result.stderr
    assert output.count('AttributeError: made for another numba') == output.count('pip install "numba-cuda') == 1
