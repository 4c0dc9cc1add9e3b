# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.multirank import processes
from tests.watchdog.jobs import Job, marks, run, supervised
from tests.watchdog.script import announce, block_in_native_code, fit, managed_trainer

pytestmark = marks


def stand_still():
    """Every rank and every worker ends up where it notices nothing."""

    def block(trainer):
        announce(f'rank{trainer.global_rank}')
        block_in_native_code()

    fit(managed_trainer(hooks={'on_train_batch_end': block}), stuck_at=1)


def kill_one(launcher, victim, seconds=60):
    job = Job(launcher, stand_still)
    pids = {name: job.pid_of(name) for name in ('rank0', 'rank1', 'worker0', 'worker1')}
    job.kill(victim)
    return job.outcome(seconds), pids[victim]


# Each rank that starts as a new interpreter has to import NeMo.
costly = pytest.mark.skipif(not os.environ.get('ALL_LAUNCHERS'), reason='set ALL_LAUNCHERS=1')


@pytest.mark.parametrize(
    'launcher, victim',
    [
        ('lightning', 'rank0'),
        ('lightning', 'rank1'),
        pytest.param('lightning', 'worker1', marks=costly),
        *(('forking torchrun', victim) for victim in ('rank0', 'rank1', 'worker0')),
        *(pytest.param('torchrun', victim, marks=costly) for victim in ('rank0', 'rank1', 'worker0')),
    ],
)
def test_sigkill_ends_the_job(launcher, victim):
    outcome, pid = supervised(kill_one, launcher, victim)
    outcome.assert_failed_as_a_whole()
    assert (f'rank {victim[-1]} (pid {pid} ' if 'rank' in victim else f'worker (pid {pid})') in outcome.log


def test_death_on_one_node_ends_the_other():
    outcome, _ = supervised(kill_one, 'nodes', 'rank1', seconds=20)
    outcome.assert_failed_as_a_whole()
    assert outcome.log.count('The job has failed: rank 1') == 1


def monitor_of(rank):
    children = [task.id for task in processes._tasks('/proc') if task.parent == rank]
    return next(pid for pid in children if 'watchdog.monitor' in Path(f'/proc/{pid}/cmdline').read_text())


def kill_a_node():
    job = Job('nodes', stand_still)
    job.pid_of('rank1')
    for pid in monitor_of(job.pid_of('rank0')), job.pid_of('rank0'), job.pid_of('worker0'):
        os.kill(pid, signal.SIGKILL)
    return job.outcome()


def test_node_that_is_killed_whole_ends_the_other():
    outcome = supervised(kill_a_node)
    outcome.assert_failed_as_a_whole()
    assert 'rank 0 is gone, with its watchdog' in outcome.log


def lose_a_monitor():
    def step(trainer):
        if trainer.global_rank and trainer.global_step == 1:
            os.kill(monitor_of(os.getpid()), signal.SIGKILL)
        time.sleep(0.1)

    fit(managed_trainer(hooks={'on_train_batch_end': step}), size=110)


def test_healthy_job_outlives_a_monitor():
    outcome = supervised(run, 'nodes', lose_a_monitor)
    assert outcome.statuses == [0, 0]
    assert 'no longer watched' in outcome.log


def work_slowly_without_a_monitor(rank, never_starts):
    """Both ranks then spend three times the grace in one hook."""
    if never_starts and os.environ['NODE_RANK'] == str(rank):
        sys.executable = '/nowhere/python'

    def work(trainer):
        if trainer.global_rank == rank and not never_starts:
            time.sleep(0.5)
            os.kill(monitor_of(os.getpid()), signal.SIGKILL)
        time.sleep(3)

    fit(managed_trainer(hooks={'on_train_start': work}, grace=0.5))


@pytest.mark.parametrize('rank', [0, 1])
@pytest.mark.parametrize('never_starts', [False, True], ids=['killed', 'never started'])
def test_slow_job_is_not_ended_for_want_of_a_monitor(rank, never_starts):
    outcome = supervised(run, 'nodes', work_slowly_without_a_monitor, rank, never_starts)
    assert (outcome.statuses, outcome.left) == ([0, 0], [])
    assert ("can't start" if never_starts else 'no longer watched') in outcome.log


def raise_and_hang(rank, hook):
    def step(trainer):
        if trainer.global_rank == rank:
            raise KeyError('the cause')
        block_in_native_code()

    try:
        fit(managed_trainer(hooks={hook: step}))
    finally:
        block_in_native_code()  # as closing an NCCL group does, while a peer waits in it


@pytest.mark.parametrize('rank, hook', [(1, 'on_train_batch_end'), (0, 'setup')])
def test_exception_on_one_rank_ends_all(rank, hook):
    outcome = supervised(run, 'nodes', raise_and_hang, rank, hook)
    outcome.assert_failed_as_a_whole()
    assert 'raised KeyError("\'the cause\'")' in outcome.log


def fail(trainer):
    raise KeyError('the cause')


def hang_at_exit():
    """A fork doesn't go through Python's exit, so this takes its first two steps itself."""
    threading.Thread(target=threading.Event().wait).start()
    try:
        fit(managed_trainer(hooks={'on_train_batch_end': fail}, grace=1))
    except KeyError as error:
        sys.last_value = error
        threading._shutdown()


def test_process_that_hangs_after_its_traceback_is_ended():
    outcome = supervised(run, 'alone', hang_at_exit)
    outcome.assert_failed_as_a_whole()
    assert 'has not exited' in outcome.log


def catch_and_go_on():
    trainer = managed_trainer(hooks={'on_train_batch_end': fail})
    with pytest.raises(KeyError):
        fit(trainer)
    time.sleep(3)
    fit(trainer := managed_trainer())
    assert not processes.descendants(), 'a monitor is left'
    if trainer.global_rank:
        time.sleep(3)  # rank 0 is long gone


def test_ranks_may_catch_an_exception_fit_again_and_finish_apart():
    outcome = supervised(run, 'nodes', catch_and_go_on)
    assert (outcome.statuses, outcome.left) == ([0, 0], [])
    assert 'NeMo watchdog' not in outcome.log


def load_slowly():
    trainer = managed_trainer()
    announce(f'rank{os.environ.get("LOCAL_RANK", 0)}')
    if 'LOCAL_RANK' in os.environ:
        time.sleep(600)
    fit(trainer)


def kill_the_launcher_early():
    job = Job('lightning', load_slowly)
    job.wait(lambda: len(processes.descendants()) > 1 and 'Initializing distributed' in job.log(), 60)
    job.kill('rank0')
    job.wait(lambda: (job.folder / 'rank1').exists(), 120)
    return job.outcome()


@costly
def test_launcher_that_dies_before_the_ranks_meet_leaves_none():
    outcome = supervised(kill_the_launcher_early)
    outcome.assert_failed_as_a_whole()
    assert 'The launching rank' in outcome.log


def die_with_an_uploader():
    def die(trainer):
        subprocess.Popen(['sleep', '600'])
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)

    fit(managed_trainer(hooks={'on_train_batch_end': die}), stuck_at=1)


def watch_the_uploader():
    job = Job('alone', die_with_an_uploader)
    job.wait_for('The job has failed', 60)
    job.wait(lambda: len(processes.descendants()) == 1, 60)
    return job.outcome(0)


def test_children_other_than_workers_are_left_alone():
    assert supervised(watch_the_uploader).left == ['sleep\x00600\x00']


def pickle_and_save():
    import pickle

    import torch

    def copy(trainer):
        pickle.loads(pickle.dumps(trainer.callbacks[0]))

    pickle.loads(pickle.dumps(managed_trainer()))
    fit(trainer := managed_trainer(hooks={'on_train_batch_end': copy}))
    trainer.save_checkpoint('last.ckpt')
    assert not torch.load('last.ckpt', weights_only=True)['callbacks']
    fit(managed_trainer({'create_watchdog': False}, {'on_train_start': lambda _: print(processes.descendants())}))


def test_trainer_pickles_and_checkpoints_gain_nothing():
    outcome = supervised(run, 'alone', pickle_and_save)
    assert outcome.statuses == [0]
    assert '\n[]\n' in outcome.log


def die_or_block(trainer, *_):
    if trainer.global_rank:
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)
    block_in_native_code()


def start_ranks_late(strategy):
    from lightning.pytorch.callbacks import LambdaCallback

    callback = LambdaCallback(on_train_batch_end=die_or_block)
    fit(managed_trainer(strategy=strategy, callbacks=[callback]), stuck_at=1, multiprocessing_context='fork')


@pytest.mark.parametrize('strategy', ['ddp_fork', pytest.param('ddp_spawn', marks=costly)])
def test_ranks_that_start_late_are_watched(strategy):
    outcome = supervised(run, 'lightning', start_ranks_late, strategy, seconds=200)
    outcome.assert_failed_as_a_whole()
    assert 'The job has failed: rank 1' in outcome.log
