# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import signal
import sys
import time

import pytest

from tests.core.checkpoints.jobs import Stopped, files, hooks
from tests.core.checkpoints.slurm import enter_slurm, requeue_files, scontrol_calls
from tests.core.signals.jobs import FINISHED, fit, loader_with_a_worker, send, signal_workers
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

EMA = {'ema': {'enable': True, 'decay': 0.5}}
USR1 = signal.SIGUSR1


def killed_once_requeued():
    """As SLURM does a moment after the call of scontrol."""

    def die(trainer):
        if saved:
            raise Stopped

    saved = []
    note = lambda trainer: saved.append(True)  # noqa: E731
    return hooks(on_save_checkpoint=note, on_train_batch_start=die, on_validation_batch_start=die)


def requeue_and_resume(signaller, validation_batches=(3, 3), **settings):
    enter_slurm()
    with pytest.raises(Stopped):
        fit('run', [signaller(), killed_once_requeued()], validation_batches, **settings)
    return fit('run', **settings), fit('straight', **settings), scontrol_calls()


def inside_the_update():
    def arm(trainer):
        if trainer.global_step == 1:
            trainer.optimizers[0].register_step_post_hook(lambda *_: signal.raise_signal(USR1))

    return hooks(on_train_batch_start=arm)


def on_rank_1_alone():
    return send('on_before_backward', 1, [1], USR1)


def in_the_validation():
    return send('on_validation_batch_start', 4, signum=USR1)


CASES = {
    'update': (1, inside_the_update, 2, {}),
    'one rank': (2, on_rank_1_alone, 2, {}),
    'EMA': (1, inside_the_update, 2, {'manager': EMA}),
    'validation': (2, in_the_validation, 4, {'validation_batches': (10**8, 10**8 + 1)}),
    'validation with EMA': (1, in_the_validation, 4, {'validation_batches': (10**8,), 'manager': EMA}),
}


@pytest.mark.parametrize('case', CASES)
def test_requeued_job_is_the_same_job(case):
    world_size, signaller, step, settings = CASES[case]
    for resumed, straight, calls in run_ranks(world_size, requeue_and_resume, signaller, timeout=60, **settings):
        assert resumed.weights == straight.weights, 'the checkpoint is of the middle of a step'
        assert resumed.first_step == step, 'the requeued job goes on from elsewhere'
        assert (resumed.validations, calls) == ([4, 8, 12], ['requeue 77'])


def run_on_after_the_signal():
    enter_slurm()
    outcome = fit('run', [send('on_train_batch_start', 3, signum=USR1)], manager=EMA)
    straight = fit('straight', manager=EMA)
    return outcome.weights == straight.weights, files() == files('straight'), signal.getsignal(USR1)


def test_job_that_is_not_ended_runs_on_unchanged():
    assert run_ranks(1, run_on_after_the_signal) == [(True, True, signal.SIG_DFL)]


def signal_the_ranks_in_turn():
    enter_slurm()
    signals = [send('on_train_batch_start', rank + 1, [rank], USR1) for rank in (0, 1)]
    return fit('run', signals, max_epochs=1).status, scontrol_calls()


def test_signal_that_reaches_the_ranks_a_step_apart_requeues_once():
    assert run_ranks(2, signal_the_ranks_in_turn) == [(FINISHED, ['requeue 77'])] * 2


def use_up_the_time(trainer):
    [timer] = [callback for callback in trainer.callbacks if hasattr(callback, 'time_remaining')]
    timer._duration = 0


def leave_with_the_signal_pending(how):
    enter_slurm()
    if how == 'exit':
        fit('run', [send('on_train_batch_start', 2, signum=USR1, then=sys.exit)])
    else:
        callbacks = [hooks(on_before_backward=use_up_the_time), send('on_save_checkpoint', 1, signum=USR1)]
        fit('run', callbacks, manager={'max_time_per_run': '00:01:00:00'})
    return scontrol_calls(), fit('run').first_step


@pytest.mark.parametrize('how', ['exit', 'time limit'])
def test_job_that_leaves_with_the_signal_pending_is_requeued(how):
    [(calls, first_step)] = run_ranks(1, leave_with_the_signal_pending, how)
    assert (calls, first_step) == (['requeue 77'], 2 if how == 'exit' else 1)


def stand_still_after_the_signal():
    from nemo.core.signals.requeue import RequeueSignal

    def wait():
        while not scontrol_calls():
            time.sleep(0.05)

    enter_slurm()
    RequeueSignal.seconds = 0.1
    fit('run', [send('on_train_batch_start', 2, signum=USR1, then=wait)], max_epochs=1)
    return scontrol_calls()


def test_stuck_job_is_requeued_all_the_same():
    assert run_ranks(1, stand_still_after_the_signal, timeout=60) == [['requeue 77']]


def signal_the_workers_too():
    enter_slurm()
    everyone = send('on_train_batch_start', 2, signum=USR1, then=lambda: signal_workers(USR1))
    status = fit('run', [everyone], loader=loader_with_a_worker, max_epochs=1).status
    return status, scontrol_calls(), requeue_files()


def test_workers_neither_die_nor_save():
    assert run_ranks(1, signal_the_workers_too) == [(FINISHED, ['requeue 77'], ['hpc_ckpt_1.ckpt'])]


def handle_it_in_the_script():
    enter_slurm()
    events = []
    if os.environ['RANK'] == '0':
        signal.signal(USR1, lambda *_: events.append('handled'))
    fit('run', [send('on_train_batch_start', 2, [0], USR1, lambda: events.append('sent'))], max_epochs=1)
    return events, scontrol_calls()


def test_own_handler_is_left_alone_though_one_rank_has_it():
    assert run_ranks(2, handle_it_in_the_script) == [(['handled', 'sent'], []), (['sent'], [])]
