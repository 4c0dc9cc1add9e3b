# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import shutil

import pytest

from tests.core.checkpoints.jobs import hooks, run_job
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

BY_STEPS = {'every_n_train_steps': 1, 'every_n_epochs': 0, 'monitor': 'step', 'mode': 'max'}


def trace(folder, **settings):
    """Runs a job. Returns it, with each batch's place and learning rate and the step that loggers are given."""
    batches = []

    def note(trainer):
        loop = trainer.fit_loop.epoch_loop
        place = trainer.global_step, trainer.current_epoch, loop.batch_idx, loop._batches_that_stepped
        batches.append((*place, trainer.optimizers[0].param_groups[0]['lr']))

    callbacks = [hooks(on_train_batch_end=note), *settings.pop('callbacks', ())]
    return run_job(folder, callbacks=callbacks, **settings), batches


def scheduled(plateau=False):
    import torch

    from tests.core.checkpoints.counter import Counter

    class Scheduled(Counter):
        def configure_optimizers(self):
            optimizer, kinds = super().configure_optimizers(), torch.optim.lr_scheduler
            schedule = kinds.ReduceLROnPlateau(optimizer, patience=0) if plateau else kinds.StepLR(optimizer, 1)
            return {'optimizer': optimizer, 'lr_scheduler': {'scheduler': schedule, 'monitor': 'score'}}

    return lambda trainer: Scheduled({'scores': {}, 'batches': 4})


def resume_from_each_save(saving=None, plateau=False, **settings):
    """Compares each resumed job with the rest of an uninterrupted one. Returns the steps resumed from."""
    settings = {'max_epochs': 2, 'build': scheduled(plateau)} | settings
    saving = (saving or {}) | {'save_top_k': -1, 'save_last': False, 'filename': '{step}'}
    straight, batches = trace('straight', saving=saving, **settings)
    manager, steps = settings.pop('manager', {}), []
    for name in sorted(name for name in os.listdir('straight/checkpoints') if name.endswith('.ckpt')):
        resume = manager | {'resume_from_checkpoint': f'straight/checkpoints/{name}'}
        job, rest = trace('resumed', saving=saving, manager=resume, **settings)
        shutil.rmtree('resumed')
        if (step := job.first_step) is None:
            continue
        assert job.last_step == straight.last_step, f'another number of steps from {name}'
        assert rest == batches[len(batches) - len(rest) :], name
        # A save by steps comes before its step's validation. Any other comes after it.
        again = 'every_n_train_steps' in saving or not manager.get('disable_validation_on_resume', True)
        again = again or plateau or 'create_early_stopping_callback' in manager
        again = again and not saving.get('save_on_train_epoch_end')
        due = [one for one in straight.validations if one[0] > step or (again and one[0] == step)]
        assert job.validations == due, f'other validations from {name}'
        steps.append(step)
    return steps


EARLY_STOPPING = {
    'create_early_stopping_callback': True,
    'early_stopping_callback_params': {'monitor': 'score', 'patience': 2},
}
CASES = {
    'epoch-end': ({}, [4, 8]),
    'each-step-validated': ({'val_check_interval': 1, 'max_steps': 6}, [1, 2, 3, 4, 5]),
    'validating-again': ({'val_check_interval': 2, 'manager': {'disable_validation_on_resume': False}}, [2, 4, 6, 8]),
    'by-steps': ({'saving': BY_STEPS, 'val_check_interval': 2}, [1, 2, 3, 4, 5, 6, 7, 8]),
    'accumulating': ({'saving': BY_STEPS, 'accumulate_grad_batches': 3}, [1, 2, 3, 4]),
    'across-epochs': ({'val_check_interval': 3, 'check_val_every_n_epoch': None}, [3, 6]),
    'after-the-epoch': ({'saving': {'save_on_train_epoch_end': True}, 'max_steps': 99}, [4]),
    'plateau': ({'plateau': True, 'max_epochs': 4}, [12, 16, 4, 8]),
    'early-stopping': ({'manager': EARLY_STOPPING, 'max_epochs': 9}, [12, 4, 8]),
}


@pytest.mark.parametrize('case', CASES)
def test_resumed_job_does_what_was_left(case):
    settings, steps = CASES[case]
    assert run_ranks(1, resume_from_each_save, **settings) == [steps]


def jobs_of_one_batch_each():
    """max_time_per_run ends each job after a batch, before any validation that is due."""
    from nemo.utils.exp_manager import StatelessTimer

    def expire(trainer):
        [timer] = [callback for callback in trainer.callbacks if isinstance(callback, StatelessTimer)]
        timer._duration = 0

    settings = {'batches': 4, 'max_epochs': 2, 'val_check_interval': 2, 'accumulate_grad_batches': 2}
    manager, callbacks = {'max_time_per_run': '01:00:00:00'}, [hooks(on_train_batch_start=expire)]
    jobs = [run_job(manager=manager, callbacks=callbacks, **settings) for _ in range(9)]
    return [validation for job in jobs for validation in job.validations], jobs[-1].last_step


def test_time_limit_drops_no_validation():
    assert run_ranks(2, jobs_of_one_batch_each) == 2 * [([[1, 3], [2, 3], [3, 3], [4, 3]], 4)]


def extend_a_finished_run():
    run_job(batches=4, max_steps=4, val_check_interval=0.5)
    return trace('run', batches=4, max_steps=99, max_epochs=2)[1]


def test_extended_run_starts_a_whole_epoch():
    [batches] = run_ranks(1, extend_a_finished_run)
    assert [batch[:3] for batch in batches] == [(5, 1, 0), (6, 1, 1), (7, 1, 2), (8, 1, 3)]


def stop_in_mid_epoch(by_max_steps):
    def stop(trainer):
        trainer.should_stop = trainer.global_step == 6

    settings = {'batches': 4, 'max_epochs': 2}
    stopping = {'max_steps': 6} if by_max_steps else {'callbacks': [hooks(on_train_batch_end=stop)]}
    return trace('run', **settings | stopping)[1] + trace('run', **settings)[1], trace('straight', **settings)[1]


@pytest.mark.parametrize('by_max_steps', [False, True])
def test_job_that_was_stopped_finishes_its_epoch(by_max_steps):
    [(in_two_jobs, in_one)] = run_ranks(1, stop_in_mid_epoch, by_max_steps)
    assert in_two_jobs == in_one


def resume_with_a_stopper_on_training():
    from lightning.pytorch.callbacks import EarlyStopping

    stopper = EarlyStopping('own_rank', patience=9)
    run_job(stop_at=2, callbacks=[stopper])
    return run_job(callbacks=[stopper]).last_step, stopper.strict


def test_finished_epoch_needs_no_training_metric():
    assert run_ranks(1, resume_with_a_stopper_on_training) == [(6, True)]


def resume_where_a_validation_is_due(at_epoch_end):
    from lightning.pytorch.callbacks import EarlyStopping

    def expire(trainer):
        if trainer.global_step == 3:
            next(one for one in trainer.callbacks if hasattr(one, '_duration'))._duration = 0

    settings = {'batches': 4, 'saving': {'monitor': 'own_rank', 'save_on_train_epoch_end': at_epoch_end}}
    run_job(callbacks=[hooks(on_train_batch_start=expire)], manager={'max_time_per_run': '01:00:00:00'}, **settings)
    job = run_job(callbacks=[EarlyStopping('own_rank', patience=9, check_on_train_epoch_end=at_epoch_end)], **settings)
    return job.first_step, job.last_step


@pytest.mark.parametrize('at_epoch_end', [False, True])
def test_job_that_monitors_a_training_metric_resumes(at_epoch_end):
    assert run_ranks(1, resume_where_a_validation_is_due, at_epoch_end) == [(4, 12)]
