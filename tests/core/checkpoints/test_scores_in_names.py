# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

from math import inf, nan

import pytest

from tests.core.checkpoints.jobs import files, run_job
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def kept_after_resuming(scores, folder='run', **saving):
    """The steps of the two checkpoints that a job keeps of three."""
    saving = {'filename': '{score:.4f}-{step}'} | saving
    settings = {'scores': dict(zip((1, 2, 3), scores, strict=True)), 'batches': 5, 'val_check_interval': 1}
    run_job(folder, stop_at=3, saving=saving | {'save_top_k': 3}, **settings)
    assert run_job(folder, stop_at=3, saving=saving | {'save_top_k': 2}, **settings).first_step == 3
    return [step for step in (1, 2, 3) for name in files(folder) if f'step={step}' in name and 'last' not in name]


CASES = {
    'nan': ([2, nan, 1], {}, [1, 3]),
    'nan, highest first': ([nan, -2, -1], {'mode': 'max'}, [2, 3]),
    'infinite': ([inf, -inf, 1], {}, [2, 3]),
    'exponent': ([2e-7, 3e-5, 1e-6], {'filename': '{score:.1e}-{step}'}, [1, 3]),
    'last in the name': ([3, 2, 1], {'filename': '{step}-{score:.0f}'}, [2, 3]),
    'equal when rounded': ([1.00002, 1.00003, 1.00001], {}, [1, 3]),
    'metric in the folder name': ([1, 2, 3], {'folder': 'best_score_run'}, [1, 2]),
}


@pytest.mark.parametrize('case', CASES)
def test_job_resumes_and_keeps_the_best(case):
    scores, saving, kept = CASES[case]
    assert run_ranks(1, kept_after_resuming, scores, **saving) == [kept]
