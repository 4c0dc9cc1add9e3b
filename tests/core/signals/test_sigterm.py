# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import signal
import sys
import threading
import time

import pytest

from tests.core.checkpoints.jobs import files, hooks
from tests.core.signals.jobs import FINISHED, fit, send
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

EMA = {'ema': {'enable': True, 'decay': 0.5}}
ENDLESS = (10**8, 10**8 + 1)


def signalled(folder, hook, step, ranks=(0, 1), **settings):
    return fit(folder, [send(hook, step, ranks)], **settings)


def stop_and_resume(*args, **settings):
    first = signalled('run', *args, **settings)
    settings.pop('validation_batches', None)
    return first, fit('run', **settings), fit('straight', **settings)


@pytest.mark.parametrize('world_size, rank', [(1, 0), (2, 1), (2, 0)], ids=['alone', 'rank 1', 'rank 0'])
def test_signal_to_one_process_saves_once_and_ends_all(world_size, rank):
    for first, second, straight in run_ranks(world_size, stop_and_resume, 'on_before_backward', 1, [rank]):
        assert second.first_step == 2, 'the steps before the signal are lost'
        assert (first.status, first.saves) == (0, [2])
        assert (second.weights, second.validations) == (straight.weights, straight.validations)


@pytest.mark.parametrize('world_size, syncs', [(1, False), (2, False), (2, True)], ids=['alone', 'apart', 'lockstep'])
def test_signal_in_a_validation_does_not_wait_for_its_end(world_size, syncs):
    settings = {'validation_batches': ENDLESS, 'syncs': syncs, 'manager': EMA, 'patience': 10, 'timeout': 60}
    outcomes = run_ranks(world_size, stop_and_resume, 'on_validation_batch_start', 4, [world_size - 1], **settings)
    for first, second, straight in outcomes:
        assert (first.status, first.saves, first.validations) == (0, [4, 4], [])
        assert (second.first_step, second.weights, second.validations) == (4, straight.weights, [4, 8, 12])


def stop_after_the_other_rank_has_validated():
    from nemo.core.signals.callback import SignalCallback

    SignalCallback.rendezvous_seconds = 0.1
    return signalled('run', 'on_validation_batch_start', 4, [1], validation_batches=(1, 50))


def test_ranks_that_cannot_meet_in_a_validation_stop_after_it():
    for outcome in run_ranks(2, stop_after_the_other_rank_has_validated):
        assert outcome.status == 0 and outcome.saves[-1] == outcome.last_step <= 5


def stop_where_a_save_is_due():
    saving = {'every_n_train_steps': 2, 'every_n_epochs': 0, 'monitor': 'step', 'mode': 'max'}
    return signalled('run', 'on_train_batch_start', 1, saving=saving).saves, files()


def test_checkpoint_that_is_due_at_the_step_is_saved_too():
    [(saves, names)] = run_ranks(1, stop_where_a_save_is_due)
    assert (saves, ['last' in name for name in names]) == ([2, 2], [True, False])


def stop_with_own_handler(exits):
    calls = []

    def handler(*_):
        calls.append(True)
        if exits:
            sys.exit(143)

    signal.signal(signal.SIGTERM, handler)
    first = signalled('run', 'on_train_batch_start', 2)
    return first.status, len(calls), signal.getsignal(signal.SIGTERM) is handler, fit('run').first_step


@pytest.mark.parametrize('world_size, exits, step', [(1, False, 3), (1, True, 2), (2, True, 3)])
def test_own_handler_runs_and_sets_the_status(world_size, exits, step):
    assert run_ranks(world_size, stop_with_own_handler, exits) == [(143 if exits else 0, 1, True, step)] * world_size


def repeat_in_a_stuck_step():
    from nemo.core.signals import deferred

    def stand_still():
        signal.raise_signal(signal.SIGTERM)
        copies.append('ignored')
        deferred.REPEAT_SECONDS = 0
        signal.raise_signal(signal.SIGTERM)
        time.sleep(1000)

    copies = []
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    return fit('run', [send('on_train_batch_start', 2, then=stand_still)]).status, copies


def test_later_signal_reaches_the_own_handler_of_a_stuck_job():
    assert run_ranks(2, repeat_in_a_stuck_step) == [(143, ['ignored'])] * 2


def exit_with_the_signal_pending(hook, step):
    first = fit('run', [send(hook, step, then=sys.exit)])
    return first.saves, fit('run').first_step


@pytest.mark.parametrize('world_size', [1, 2])
def test_job_that_exits_before_the_step_ends_still_saves(world_size):
    assert run_ranks(world_size, exit_with_the_signal_pending, 'on_before_backward', 2) == [([2], 2)] * world_size


def exit_in_an_update():
    def signal_and_exit(*_):
        signal.raise_signal(signal.SIGTERM)
        sys.exit()

    def arm(trainer):
        if trainer.global_step == 2:
            trainer.optimizers[0].register_step_post_hook(signal_and_exit)

    return fit('run', [hooks(on_train_batch_start=arm)]).saves


def test_half_finished_update_is_not_saved(capsys):
    assert run_ranks(1, exit_in_an_update) == [[]]
    assert 'ends inside an optimizer step' in capsys.readouterr().out


def stop_as_training_ends():
    return signalled('run', 'on_validation_end', 12, [1]).status, 'default.nemo' in files()


def test_signal_at_the_end_lets_the_export_finish():
    assert run_ranks(2, stop_as_training_ends) == [(0, True)] * 2


def test_signal_in_the_sanity_check_ends_all_and_saves_nothing():
    settings = {'num_sanity_val_steps': -1, 'validation_batches': ENDLESS, 'timeout': 60}
    outcomes = run_ranks(2, signalled, 'run', 'on_validation_batch_start', 0, [1], **settings)
    assert [(one.status, one.saves) for one in outcomes] == [(0, [])] * 2


def test_turned_off_leaves_the_signal_to_lightning():
    off = {'create_preemption_callback': False}
    [outcome] = run_ranks(1, signalled, 'run', 'on_train_batch_start', 1, manager=off)
    assert (outcome.status, outcome.saves) == (None, [])


def fit_in_a_thread():
    outcomes = []
    thread = threading.Thread(target=lambda: outcomes.append(fit('run')))
    thread.start()
    thread.join()
    return outcomes[0].status


def test_trainer_still_runs_in_a_thread():
    assert run_ranks(1, fit_in_a_thread) == [FINISHED]


def stop_forked_ranks():
    from torch.multiprocessing import ProcessExitedException

    for name in ('LOCAL_RANK', 'TORCHELASTIC_RUN_ID'):
        os.environ.pop(name, None)
    with pytest.raises(ProcessExitedException) as raised:
        signalled('run', 'on_train_batch_start', 1, [1], devices=2, strategy='ddp_fork')
    return raised.value.exit_code, [name[-9:] for name in files()]


def test_parent_of_forked_ranks_does_not_wait_for_ever():
    assert run_ranks(1, stop_forked_ranks) == [(143, ['last.ckpt'])]
