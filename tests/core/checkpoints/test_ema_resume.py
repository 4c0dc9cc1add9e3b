# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
from pathlib import Path

import pytest

from tests.core.checkpoints.jobs import hooks, run_job
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

EMA = {'ema': {'enable': True, 'decay': 0.5}}
SETTINGS = {'batches': 6, 'max_epochs': 1, 'val_check_interval': 2, 'saving': {'save_best_model': True}}


def averages_by_step(folder, *stops):
    seen = {}

    def note(trainer):
        [optimizer] = trainer.optimizers
        optimizer.join()
        seen[trainer.global_step] = optimizer.ema_params[0].item(), optimizer.current_step

    for stop_at in (*stops, None):
        job = run_job(folder, stop_at=stop_at, manager=EMA, callbacks=[hooks(on_train_batch_end=note)], **SETTINGS)
    return job.first_step, seen


def test_averages_continue_after_a_resume():
    [(_, straight)] = run_ranks(1, averages_by_step, 'straight')
    assert run_ranks(1, averages_by_step, 'resumed', 2) == [(2, straight)]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ('made',)


def resume_from_a_changed_file(cut_short):
    import torch

    run_job(stop_at=2, manager=EMA, **SETTINGS)
    [path] = Path('run/checkpoints').glob('*last-EMA.ckpt')
    torch.save(torch.load(path, weights_only=False) | {'other': MakesAFolder()}, path)
    if cut_short:
        os.truncate(path, 100)
    return run_job(stop_at=4, manager=EMA, **SETTINGS).first_step, os.path.exists('made')


def test_other_objects_in_the_file_are_not_built():
    assert run_ranks(1, resume_from_a_changed_file, False) == [(2, False)]


def test_damaged_file_is_named():
    with pytest.raises(AssertionError, match=r'last-EMA\.ckpt is not a whole checkpoint'):
        run_ranks(1, resume_from_a_changed_file, True)


def resume_and_stop_between_validations():
    run_job(stop_at=2, manager=EMA, **SETTINGS)
    return run_job(manager=EMA, max_steps=3, **SETTINGS).last_step


def test_resumed_job_saves_at_its_end():
    assert run_ranks(1, resume_and_stop_between_validations) == [3]
