# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import time
from pathlib import Path

import pytest

from tests.core.checkpoints.disks import no_file_larger_than
from tests.core.checkpoints.jobs import files, hooks, run_job, step_in_nemo
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

BEST = {'always_save_nemo': True, 'save_best_model': True}


def rank():
    return int(os.environ['RANK'])


def fit_with_a_late_rank():
    late = hooks(on_save_checkpoint=lambda trainer: time.sleep(0.3 * rank()))
    run_job(scores={2: 2, 4: 1}, max_epochs=2, saving=BEST, callbacks=[late])
    return step_in_nemo() if rank() == 0 else None


def test_late_rank_saves_the_best_model():
    assert run_ranks(2, fit_with_a_late_rank) == [4, None]


def fit_with_own_metrics():
    saving = BEST | {'monitor': 'own_rank', 'filename': '{own_rank:.0f}-{step}', 'save_top_k': 2}
    return run_job(saving=saving).top_k


def test_rank_zeros_metrics_name_and_rank_the_files():
    assert run_ranks(2, fit_with_own_metrics) == 2 * [{'own_rank=0-step=2.ckpt': 0, 'own_rank=0-step=4.ckpt': 0}]


def resume_with_another_view(hidden):
    """Rank 1 doesn't see some files, as on a node whose listing is cached, until training starts."""
    import torch

    settings = {'scores': {2: 3, 4: 2, 6: 1}, 'batches': 6, 'max_epochs': 1, 'val_check_interval': 2}
    settings['saving'] = {'save_top_k': 2}
    run_job(stop_at=4, **settings)
    torch.distributed.barrier()
    with pytest.MonkeyPatch.context() as patch:
        if rank() == 1:
            rglob, isfile = Path.rglob, os.path.isfile
            patch.setattr(Path, 'rglob', lambda *args: [path for path in rglob(*args) if hidden not in path.name])
            patch.setattr(os.path, 'isfile', lambda path: isfile(path) and hidden not in str(path))
        job = run_job(callbacks=[hooks(on_train_start=lambda trainer: patch.undo())], **settings)
    return job.first_step, job.last_step, sorted(job.top_k.values())


@pytest.mark.parametrize('hidden', ['last', 'score=3'])
def test_ranks_resume_from_what_rank_zero_sees(hidden):
    assert run_ranks(2, resume_with_another_view, hidden) == 2 * [(4, 6, [1, 2])]


def fit_until_the_nemo_file_fails():
    from contextlib import ExitStack

    with ExitStack() as stack, pytest.raises((OSError, RuntimeError)) as failure:
        fill = hooks(on_train_end=lambda trainer: stack.enter_context(no_file_larger_than(6000)))
        run_job(max_epochs=1, saving={'save_last': False}, callbacks=[fill])
    return str(failure.value), files()


def test_rank_zeros_failure_ends_all_ranks():
    for message, names in run_ranks(2, fit_until_the_nemo_file_fails):
        assert 'File too large' in message
        assert 'default--score=9.0000-epoch=0.ckpt' in names
