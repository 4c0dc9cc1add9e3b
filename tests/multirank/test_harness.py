# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from tests.collections.asr import tone_corpus
from tests.collections.asr.tiny_models import build_model, build_trainer, lhotse_set
from tests.multirank import Deadlock, RankFailed, TooSlow, run_ranks
from tests.multirank.collectives import recorded_collectives

pytestmark = [pytest.mark.integration, pytest.mark.skipif(sys.platform != 'linux', reason='the harness reads /proc')]


def join():
    dist.init_process_group('gloo')
    return dist.get_rank()


def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def alive(pid):
    return Path(f'/proc/{pid}').exists()


def sum_ranks(offset):
    total = torch.tensor(join() + offset)
    with recorded_collectives() as collectives:
        dist.all_reduce(total)
    print('hello from', dist.get_rank())
    return dist.get_rank(), total.item(), collectives


def test_results_and_output_come_back_in_rank_order(capsys):
    assert run_ranks(3, sum_ranks, offset=10) == [(rank, 33, ['c10d::allreduce_']) for rank in range(3)]
    assert 'hello from 2' in capsys.readouterr().out


def fit(manifest):
    trainer = build_trainer()
    model = build_model('rnnt', trainer, train_ds=lhotse_set(manifest, batch_size=2))
    before = model.joint.enc.weight.sum().item()
    trainer.fit(model)
    return trainer.global_step, before, model.joint.enc.weight.sum().item()


def test_real_trainer_shares_the_batches_and_the_gradients(tmp_path):
    manifest = tone_corpus.write_manifest(tmp_path / 'set.json', tone_corpus.random_texts(8, seed=0))
    first, second = run_ranks(2, fit, manifest)
    assert first == second
    steps, before, after = first
    assert steps == 2
    assert before != after


def preload_a_setting(value):
    assert 'nemo' not in sys.modules
    os.environ['SETTING'] = value


def test_preload_runs_before_nemo_is_imported_and_only_for_its_jobs():
    assert run_ranks(1, os.getenv, 'SETTING', preload=partial(preload_a_setting, 'on')) == ['on']
    assert run_ranks(1, os.getenv, 'SETTING') == [None]


def leave_a_mark():
    marked = 'MARK' in os.environ
    os.environ['MARK'] = '1'
    return os.getppid(), 'nemo.collections.asr' in sys.modules, marked


def test_jobs_share_one_import_and_no_state():
    first, second = run_ranks(1, leave_a_mark) + run_ranks(1, leave_a_mark)
    assert first == second
    assert first[1:] == (True, False)


def wait_alone_in_a_barrier():
    dist.barrier()


def wait_alone_for_a_message():
    dist.recv(torch.zeros(1), src=0)


def wait_for_different_things():
    [wait_alone_in_a_barrier, wait_alone_for_a_message, lambda: None][join()]()


@pytest.fixture
def loaded_machine():
    cores = min(len(os.sched_getaffinity(0)), 8)
    run_ranks(1, os.getpid)  # the server's import need not suffer the load
    hog_program = f'import os\nwhile os.getppid() == {os.getpid()}: pass'  # ends even if this process is killed
    hogs = [subprocess.Popen([sys.executable, '-c', hog_program]) for _ in range(3 * cores)]
    yield
    for hog in hogs:
        hog.kill()
        hog.wait()


def test_deadlock_on_a_loaded_machine_shows_every_stack(loaded_machine):
    with pytest.raises(Deadlock) as raised:
        run_ranks(3, wait_for_different_things, patience=2, timeout=60)
    _, first, second, third = str(raised.value).split('\nRank ')
    assert 'wait_alone_in_a_barrier' in first
    assert 'wait_alone_for_a_message' in second
    assert third == '2 finished.'


def keep_rank_zero_waiting(in_thread):
    if join() == 1:
        os.nice(19)
        if in_thread:
            worker = threading.Thread(target=spin, args=[4])
            worker.start()
            worker.join()
        else:
            spin(4)
    dist.barrier()
    return 'met'


@pytest.mark.parametrize('in_thread', [False, True])
def test_starved_rank_is_not_a_deadlock(loaded_machine, in_thread):
    assert run_ranks(2, keep_rank_zero_waiting, in_thread, patience=2) == ['met', 'met']


def test_endless_work_times_out_with_its_stack():
    with pytest.raises(TooSlow, match='in spin'):
        run_ranks(1, spin, 600, timeout=2)


def fail_on_rank_one(by_signal):
    if int(os.environ['RANK']) == 1:
        if by_signal:
            os.kill(os.getpid(), signal.SIGKILL)
        raise KeyError('the cause')
    signal.pause()


@pytest.mark.parametrize(
    'by_signal, report', [(False, "(?s)Rank 1 raised.*KeyError: 'the cause'"), (True, 'Rank 1 was killed by SIGKILL')]
)
def test_failed_rank_is_named(by_signal, report):
    with pytest.raises(RankFailed, match=report):
        run_ranks(2, fail_on_rank_one, by_signal)


def start_a_daemon_and_hang(pid_file):
    daemon = subprocess.check_output('sleep 600 >/dev/null 2>&1 & echo $!', shell=True, start_new_session=True)
    Path(f'{pid_file}.partial').write_text(f'{os.getppid()} {os.getpid()} {int(daemon)}')
    Path(f'{pid_file}.partial').rename(pid_file)
    signal.pause()


def test_no_process_outlives_its_job(tmp_path):
    with pytest.raises(Deadlock):
        run_ranks(1, start_a_daemon_and_hang, tmp_path / 'pids', patience=1)
    _, rank, daemon = (tmp_path / 'pids').read_text().split()
    assert not alive(rank)
    assert not alive(daemon)


def test_no_process_outlives_a_killed_test(tmp_path):
    pid_file = tmp_path / 'pids'
    program = (
        'from tests.multirank.test_harness import *; '
        f'run_ranks(1, start_a_daemon_and_hang, {str(pid_file)!r}, patience=600)'
    )
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path), TMPDIR=str(tmp_path))
    with subprocess.Popen([sys.executable, '-c', program], env=environment, start_new_session=True) as test:
        while not pid_file.exists() and test.poll() is None:
            time.sleep(0.1)
        os.killpg(test.pid, signal.SIGKILL)
    _, rank, daemon = pid_file.read_text().split()
    deadline = time.monotonic() + 30
    while (alive(rank) or alive(daemon)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not alive(rank)
    assert not alive(daemon)
