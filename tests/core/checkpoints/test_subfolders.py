# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import shutil
from pathlib import Path

import pytest

from tests.core.checkpoints.jobs import files, run_job
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def resume_with_a_lower_top_k(subfolder):
    scores = {2: 3, 4: 2}
    run_job(stop_at=4, scores=scores, saving={'save_top_k': 2})
    kept = Path('run/checkpoints', subfolder)
    kept.mkdir()
    shutil.copy('run/checkpoints/default--score=3.0000-epoch=0.ckpt', kept)
    run_job(stop_at=4, scores=scores, saving={'save_top_k': 1})
    return [name for name in files() if 'score' in name and 'last' not in name], len(list(kept.iterdir()))


@pytest.mark.parametrize('subfolder', ['.ipynb_checkpoints', 'kept'])
def test_subfolder_neither_hides_the_top_k_nor_loses_its_files(subfolder):
    [(top_k, copies)] = run_ranks(1, resume_with_a_lower_top_k, subfolder)
    assert top_k == ['default--score=2.0000-epoch=1.ckpt'], 'more than the top k are left'
    assert copies == 1
