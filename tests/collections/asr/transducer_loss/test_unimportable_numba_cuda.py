# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.integration

MISMATCHED_NUMBA_CUDA = """
import sys

class Mismatched:
    def find_spec(self, name, path, target=None):
        if name == 'numba.cuda':
            raise AttributeError('made for another numba')

sys.meta_path.insert(0, Mismatched())
"""
CTC_LOSS = """
import math, torch
from nemo.collections.asr.losses import CTCLoss

one, log_probs = torch.tensor([1]), torch.full([1, 1, 2], math.log(0.5))
loss = CTCLoss(1)(log_probs=log_probs, targets=torch.tensor([[0]]), input_lengths=one, target_lengths=one)
print(f'CTC loss {loss:.3f}')
"""
TRANSDUCER_LOSSES = """
from tests.collections.asr.transducer_loss.backends import Backend, assert_right
from tests.collections.asr.transducer_loss.reference import KINDS, make_problem

for kind in KINDS:
    assert_right(Backend('cpu'), make_problem(kind, fastemit_lambda=0.1))
"""


def test_asr_works_and_the_transducer_losses_name_the_cause():
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path))
    program = MISMATCHED_NUMBA_CUDA + CTC_LOSS + TRANSDUCER_LOSSES
    result = subprocess.run([sys.executable, '-c', program], env=environment, capture_output=True, text=True)
    if result.returncode:
        pytest.fail(f'The program failed: {result.stderr[-500:]}')
    output = result.stdout + result.stderr
    assert 'CTC loss 0.693' in output
    assert output.count('AttributeError: made for another numba') == output.count('pip install "numba-cuda') == 1
