# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from tests.core.checkpoints.jobs import files, hooks, run_job
from tests.core.checkpoints.slurm import enter_slurm, requeue_files
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

SETTINGS = {'batches': 4, 'scores': {4: 3, 8: 2, 12: 1}}


def job(signal_at=None, stop_at=None, manager=None, **settings):
    """A job in which Lightning's own handler gets the signal, after the step `signal_at`."""

    def send(trainer):
        if trainer.global_step == signal_at:
            signal.raise_signal(signal.SIGUSR1)

    enter_slurm()
    manager = {'create_preemption_callback': False} | (manager or {})
    callbacks = [hooks(on_train_batch_end=send)]
    return run_job(stop_at=stop_at or signal_at, callbacks=callbacks, manager=manager, **SETTINGS | settings)


def requeue_at_every_step(**settings):
    first_steps, kept = [], []
    for step in range(1, 8):
        first_steps.append(job(step, **settings).first_step)
        kept.append(len(requeue_files()))
    last = job(**settings)
    return [*first_steps, last.first_step, last.last_step], max(kept), requeue_files()


@pytest.mark.parametrize('saving', [{}, {'dirpath': 'weights'}], ids=['default', 'dirpath'])
def test_job_advances_though_no_epoch_fits_its_time(saving):
    [(steps, most_kept, left)] = run_ranks(1, requeue_at_every_step, saving=saving)
    assert steps == [*range(8), 12], 'the requeued job starts earlier'
    assert (most_kept, left) == (2, [])


def restart_twice():
    job(2)
    strict = {'resume_ignore_no_checkpoint': False}
    return job(stop_at=3, manager=strict).first_step, job(manager=strict).first_step


def test_job_that_dies_before_it_saves_leaves_the_file_for_the_next():
    assert run_ranks(1, restart_twice) == [(2, 2)]


def train_on_after_the_signal():
    job(3, stop_at=5)
    return job(stop_at=6).first_step, requeue_files()


def test_later_last_checkpoint_wins():
    assert run_ranks(1, train_on_after_the_signal) == [(4, [])]


def resume_after_a_kill_in_the_save(earlier):
    for step in (*earlier, 3):
        job(step)
    os.truncate(max(Path('run').glob('hpc_*')), 500)
    return job(stop_at=3).first_step


@pytest.mark.parametrize('earlier, expected', [((), 0), ((2,), 2)])
def test_half_written_file_is_passed_over(earlier, expected, capsys):
    assert run_ranks(1, resume_after_a_kill_in_the_save, earlier) == [expected]
    assert '.ckpt: it is not a whole checkpoint' in capsys.readouterr().out


def resume_where_the_file_must_not_be_used(case):
    manager = {'ema': {'enable': case == 'EMA'}}
    job(6, manager=manager)
    if case == 'older':
        os.utime('run/hpc_ckpt_1.ckpt', (0, time.time() - 60))
    return job(manager=manager).first_step, requeue_files()


@pytest.mark.parametrize('case, reason', [('EMA', 'has no -EMA file'), ('older', 'going back to an earlier')])
def test_doubtful_file_is_set_aside_with_a_warning(case, reason, capsys):
    [(first_step, left)] = run_ranks(1, resume_where_the_file_must_not_be_used, case)
    assert (first_step, left) == (4, ['run_0/hpc_ckpt_1.ckpt'])
    assert reason in capsys.readouterr().out


def start_afresh():
    job(2)
    return job(manager={'resume_if_exists': False}).first_step, requeue_files()


def test_file_is_moved_away_without_resume_if_exists():
    assert run_ranks(1, start_afresh) == [(0, ['run_0/hpc_ckpt_1.ckpt'])]


def files_of_a_moved_run():
    saving = {'save_top_k': 1}
    job(folder='straight', saving=saving)
    job(6, folder='first', saving=saving)
    shutil.move('first', 'run')
    return job(saving=saving).first_step, files(), files('straight')


def test_top_k_and_last_are_replaced_as_in_an_uninterrupted_run():
    [(first_step, resumed, straight)] = run_ranks(1, files_of_a_moved_run)
    assert (first_step, resumed) == (6, straight)


def first_step_with_a_late_rank(folder, signal_at):
    while os.environ['RANK'] == '1' and signal_at is None and not (folder / 'run_0').exists():
        time.sleep(0.01)
    return job(signal_at, folder=folder, manager={'resume_ignore_no_checkpoint': bool(signal_at)}).first_step


def test_rank_that_looks_after_rank_0_has_moved_the_logs_finds_the_file(tmp_path):
    run_ranks(2, first_step_with_a_late_rank, tmp_path, 2)
    assert run_ranks(2, first_step_with_a_late_rank, tmp_path, None) == [2, 2]
