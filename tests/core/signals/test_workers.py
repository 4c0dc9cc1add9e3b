# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import multiprocessing
import signal
import time

import pytest

from tests.core.checkpoints.jobs import hooks
from tests.core.signals.jobs import fit, loader_with_a_worker, send, signal_workers
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def stop_workers_first():
    workers = send('on_train_batch_end', 1, [], then=lambda: signal_workers(signal.SIGTERM))
    outcome = fit('run', [workers, send('on_train_batch_start', 8)], loader=loader_with_a_worker)
    return outcome.status, outcome.saves


def test_workers_outlive_the_signal_until_the_ranks_have_saved():
    assert run_ranks(2, stop_workers_first) == [(0, [9])] * 2


def stop_as_a_worker_dies():
    dying = send('on_before_optimizer_step', 2, then=lambda: signal_workers(signal.SIGKILL))
    outcome = fit('run', [dying], loader=loader_with_a_worker)
    return outcome.status, outcome.saves


def test_worker_that_dies_anyway_does_not_break_the_step():
    assert run_ranks(1, stop_as_a_worker_dies) == [(0, [3])]


def signal_only_a_worker():
    from nemo.core.signals.workers import WorkerShield

    WorkerShield.seconds = 0.05
    with pytest.raises(RuntimeError, match='killed by signal: Terminated'):
        workers = send('on_train_batch_end', 1, [], then=lambda: (signal_workers(signal.SIGTERM), time.sleep(2)))
        fit('run', [workers], loader=loader_with_a_worker)


def test_signal_to_a_worker_alone_still_fails_the_job():
    run_ranks(1, signal_only_a_worker)


def terminate_children():
    def terminate(trainer):
        if trainer.global_step == 40:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            [worker] = multiprocessing.active_children()
            other = multiprocessing.get_context('fork').Process(target=time.sleep, args=[1000])
            other.start()
            for child in (worker, other):
                child.terminate()
                child.join()
                statuses.append(child.exitcode)

    statuses = []
    fit('run', [hooks(on_train_batch_end=terminate)], loader=loader_with_a_worker, max_epochs=1)
    return statuses


def test_rank_can_end_its_worker_and_other_children_are_as_ever():
    assert run_ranks(1, terminate_children) == [[0, -signal.SIGTERM]]
