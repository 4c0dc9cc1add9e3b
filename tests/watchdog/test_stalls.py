# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import pickle
import signal
import time
from pathlib import Path

import pytest

from tests.watchdog.jobs import Job, marks, run, supervised
from tests.watchdog.script import announce, block_in_native_code, fit, managed_trainer

pytestmark = marks
REPORT = {'stall_timeout': 2}
ABORT = {'stall_timeout': 2, 'stall_action': 'abort'}
# Where a job must not be taken for stalled, a loaded machine gets more room.
PATIENT = {'stall_timeout': 3, 'stall_action': 'abort'}


def sleep_on_rank_one():
    def doze(trainer):
        if trainer.global_rank == 1 and trainer.global_step == 3:
            announce('asleep')
            while not Path('wake').exists():
                time.sleep(0.1)

    fit(managed_trainer(REPORT, {'on_train_batch_start': doze}))


def wake_after_the_report():
    job = Job('nodes', sleep_on_rank_one, ranks=3)
    job.pid_of('asleep')
    job.wait_for('left running')
    Path('wake').touch()
    traces = [pickle.loads(path.read_bytes()) for path in job.folder.rglob('stall-*-collectives-?')]
    return job.outcome(), [str(path.parent.name) for path in sorted(job.folder.rglob('stall-*.txt'))], traces


def test_sleeping_rank_is_named_and_the_job_goes_on():
    outcome, folders, traces = supervised(wake_after_the_report)
    assert outcome.log.count('Stall: ') == 1, 'no stall was reported'
    assert 'The others wait for rank 1.' in outcome.log
    assert 'Rank 1: in training batch 3, epoch 0, global step 3; at doze (test_stalls.py' in outcome.log
    assert 'Ranks 0, 2: in a backward pass' in outcome.log
    assert folders == ['node0', 'node1', 'node2']
    assert 'in doze' in outcome.reports[1] and 'GiB resident' in outcome.reports[1]
    assert 'unfinished: gloo:all_reduce' in outcome.reports[0]
    assert [bool(trace['entries']) for trace in traces] == [True] * 3
    assert (outcome.statuses, outcome.left) == ([0, 0, 0], [])


def stall_with_many_files_open():
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    for _ in range(1100):
        os.open(os.devnull, os.O_RDONLY)
    fit(managed_trainer(ABORT, {'on_train_start': lambda _: time.sleep(600)}))


def test_rank_with_over_1024_descriptors_is_reported():
    outcome = supervised(run, 'alone', stall_with_many_files_open, seconds=30)
    outcome.assert_failed_as_a_whole()
    assert 'Stall: no progress' in outcome.log and 'GiB resident' in outcome.reports[0]


def recorder_settings(torch_version, given):
    import torch

    torch.__version__ = type(torch.__version__)(torch_version)
    names = 'TORCH_NCCL_TRACE_BUFFER_SIZE', 'TORCH_FR_BUFFER_SIZE'
    for name in names:
        os.environ.pop(name, None)
    os.environ.update(given, JOB_FOLDER='.', JOB_DEVICES='1', JOB_NODES='1')
    managed_trainer()
    return tuple(map(os.environ.get, names))


@pytest.mark.parametrize(
    'torch_version, given, expected',
    [
        ('2.6.0+cu124', {}, ('2000', None)),
        ('2.8.0a0+nv25.06', {}, ('2000', None)),
        ('2.10.0', {}, (None, '2000')),
        ('2.10.0', {'TORCH_NCCL_TRACE_BUFFER_SIZE': '0'}, ('0', None)),
        ('2.7.1', {'TORCH_FR_BUFFER_SIZE': '9'}, (None, '9')),
    ],
)
def test_flight_recorder_is_on_before_the_ranks_meet_unless_the_user_chose(torch_version, given, expected):
    assert supervised(recorder_settings, torch_version, given) == expected


def stall_by(fault, hook='on_train_batch_end'):
    fit(managed_trainer(ABORT, {hook: fault}))


def hold_the_gil(trainer):
    if trainer.global_rank == 0:
        block_in_native_code()


def unmatched_collective(trainer):
    if trainer.global_rank == 1 and trainer.global_step == 3:
        trainer.strategy.barrier()


def stop_self(trainer):
    if trainer.global_rank == 0:
        os.kill(os.getpid(), signal.SIGSTOP)


@pytest.mark.parametrize(
    'fault, said',
    [
        (hold_the_gil, ['The others wait for rank 0.', 'at block_in_native_code (script.py']),
        (unmatched_collective, ["collectives that don't match", 'gloo:barrier', 'under unmatched_collective']),
        (stop_self, ['The others wait for rank 0.', 'at stopped']),
    ],
)
def test_abort_ends_every_rank(fault, said):
    outcome = supervised(run, 'nodes', stall_by, fault)
    outcome.assert_failed_as_a_whole()
    assert [words for words in said if words not in outcome.log] == []
    assert sorted(outcome.reports) == [0, 1]


def test_stacks_outlast_lightnings_teardown():
    outcome = supervised(run, 'alone', stall_by, hold_the_gil, 'on_fit_end')
    outcome.assert_failed_as_a_whole()
    assert 'ending the fit' in outcome.log
    assert 'in hold_the_gil' in outcome.reports[0]


def leave_alone(trainer):
    if trainer.global_rank == 1:
        raise SystemExit


def leave_and_stay():
    try:
        stall_by(leave_alone)
    except SystemExit:
        while True:
            time.sleep(0.1)


def watch_one_leave():
    job = Job('nodes', leave_and_stay)
    job.wait_for('Stall: ', 60)
    return job.outcome(0)


def test_rank_that_has_left_is_named():
    assert 'Rank 1: raised SystemExit' in supervised(watch_one_leave).log


def stuck_worker():
    fit(managed_trainer(ABORT), stuck_at=2)


def test_report_has_the_workers_stacks():
    outcome = supervised(run, 'alone', stuck_worker)
    outcome.assert_failed_as_a_whole()
    assert 'in __getitem__' in outcome.reports[0].partition('Loader worker (pid')[2]


def slow_but_sound():
    from tests.watchdog.line import Line, points

    def validate_slowly(trainer):
        time.sleep(0.3 * trainer.global_rank)  # rank 0 is soon done, and waits

    def save_slowly(trainer):
        with open(os.devnull, 'wb') as file:
            for _ in range(0 if trainer.global_rank else 15):
                file.write(bytes(2**21))
                time.sleep(0.3)
        trainer.strategy.barrier()

    hooks = {'on_validation_batch_end': validate_slowly, 'on_validation_epoch_end': lambda t: t.strategy.barrier()}
    trainer = managed_trainer(PATIENT, hooks | {'on_train_end': save_slowly}, limit_val_batches=1.0)
    trainer.fit(Line(), points(), points(30))
    time.sleep(4)  # as a notebook does


def test_waiting_for_work_is_no_stall():
    outcome = supervised(run, 'nodes', slow_but_sound)
    assert 'NeMo watchdog' not in outcome.log
    assert outcome.statuses == [0, 0]


def read_for_ever():
    def read(trainer):
        with open('/dev/zero', 'rb') as file:
            while file.read(2**21):
                time.sleep(0.1)

    fit(managed_trainer(ABORT | {'stall_timeout': 1}, {'on_train_batch_end': read}))


def test_endless_reading_is_a_stall():
    outcome = supervised(run, 'alone', read_for_ever)
    outcome.assert_failed_as_a_whole()
    assert 'Stall: ' in outcome.log


def refusals():
    os.environ.update(JOB_FOLDER='.', JOB_DEVICES='1', JOB_NODES='1')
    for timeout in 0, -1, '10m', True, float('nan'):
        with pytest.raises(ValueError, match=r'stall_timeout is .* seconds above 0'):
            managed_trainer({'stall_timeout': timeout})
    with pytest.raises(ValueError, match=r"stall_action is 'kill'\. Set it to report or abort"):
        managed_trainer({'stall_action': 'kill'})
    for other in {'stall_timeout': None}, {'create_watchdog': False}:
        with pytest.raises(ValueError, match='abort needs'):
            managed_trainer({'stall_action': 'abort'} | other)
    fit(managed_trainer({'stall_timeout': None}))


def test_bad_settings_are_refused():
    supervised(refusals)
