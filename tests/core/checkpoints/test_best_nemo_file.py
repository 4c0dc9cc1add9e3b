# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os

import pytest

from tests.core.checkpoints.jobs import files, hooks, run_job, step_in_nemo
from tests.core.checkpoints.kills import FOLDER, start_job, states_after_a_kill
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

BEST = {'always_save_nemo': True, 'save_best_model': True}
EACH_STEP = {'scores': {1: 3, 2: 2, 3: 4, 4: 5, 5: 1, 6: 6}, 'batches': 9, 'val_check_interval': 1}


def held_before_each_step(stops, own_io=False, **saving):
    from lightning.pytorch.plugins import TorchCheckpointIO

    held = {}

    def note(trainer):
        assert trainer.lightning_module.steps.item() == trainer.global_step, 'training goes on from other weights'
        if trainer.global_step:
            held[trainer.global_step] = step_in_nemo() if os.path.exists('run/checkpoints/default.nemo') else None

    plugins = [type('OwnIO', (TorchCheckpointIO,), {})()] if own_io else []
    for stop_at in stops:
        callbacks = [hooks(on_train_batch_start=note)]
        run_job(stop_at=stop_at, saving=BEST | saving, callbacks=callbacks, plugins=plugins, **EACH_STEP)
    return [held.get(step) for step in range(1, 7)]


CASES = {
    'resumed': {'stops': [2, 7]},
    'no last': {'stops': [7], 'save_last': False},
    'one name': {'stops': [3, 7], 'filename': 'best', 'save_top_k': 1},
    'own IO': {'stops': [3, 7], 'own_io': True},
}


@pytest.mark.parametrize('case', CASES)
def test_file_holds_the_best_weights_after_every_save(case):
    assert run_ranks(1, held_before_each_step, **CASES[case]) == [[1, 2, 2, 2, 5, 5]], 'not the best weights'


def held_after_each_kill():
    settings = EACH_STEP | {'saving': BEST | {'save_top_k': 1}}
    for saved in states_after_a_kill(stop_at=3, **settings):
        scores = [name for name in files() if name.endswith('=0.ckpt')]
        start_job(**settings)
        if scores:
            assert step_in_nemo() == (2 if any('score=2' in name for name in scores) else 1), (saved, scores)
    return saved


def test_next_job_exports_the_best_wherever_the_kill_came():
    assert run_ranks(1, held_after_each_kill) == [2]


def held_with_ema():
    settings = EACH_STEP | {'saving': BEST, 'manager': {'ema': {'enable': True, 'decay': 0.5}}}
    run_job(stop_at=3, **settings)
    first = step_in_nemo()
    os.remove(FOLDER / 'default.nemo')
    resumed = start_job(**settings).lightning_module.steps.item(), step_in_nemo()
    run_job(max_steps=4, **settings)
    return first, *resumed, step_in_nemo()


def test_file_holds_the_averages_that_were_scored():
    assert run_ranks(1, held_with_ema) == [(1.25, 3, 1.25, 1.25)]


def finish_after_a_kill_in_the_final_export(best):
    settings = EACH_STEP | {'saving': {'save_best_model': best}, 'max_steps': 3}
    run_job(**settings)
    os.remove(FOLDER / 'default.nemo')
    run_job(**settings)
    assert (FOLDER / 'default.nemo').exists(), 'the run never gets its file'
    written = os.stat(FOLDER / 'default.nemo').st_ino
    run_job(**settings)
    return step_in_nemo(), written == os.stat(FOLDER / 'default.nemo').st_ino


@pytest.mark.parametrize('best, step', [(True, 2), (False, 3)])
def test_finished_run_gets_its_file_once(best, step):
    assert run_ranks(1, finish_after_a_kill_in_the_final_export, best) == [(step, True)]


def submit_again_after_pruning():
    settings = EACH_STEP | {'saving': {'save_best_model': True}, 'max_steps': 3}
    run_job(**settings)
    for path in FOLDER.glob('*.ckpt'):
        path.touch() if 'last' in path.name else path.unlink()
    os.utime(FOLDER / 'default.nemo', (0, 0))
    run_job(**settings)
    return step_in_nemo()


def test_only_copy_of_the_best_weights_is_kept():
    assert run_ranks(1, submit_again_after_pruning) == [2]
