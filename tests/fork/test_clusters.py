"""The batch script of docs/clusters.md, under an imitation of SLURM."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import nemo
from tests.collections.asr import tone_corpus
from tests.fork.made_up import ROOT

pytestmark = pytest.mark.system

SRUN = """#!/bin/bash
for rank in $(seq 0 $((SLURM_NTASKS - 1))); do
  SLURM_PROCID=$rank SLURM_LOCALID=$rank SLURM_NODEID=0 "$@" &
  tasks+=($!)
done
echo "${tasks[@]}" > "$(dirname "$0")/tasks"
status=0
for task in "${tasks[@]}"; do wait "$task" || status=$?; done
exit $status
"""
SCONTROL = '#!/bin/sh\necho "$@" >> "$(dirname "$0")/calls"\n'
ALLOCATION = {
    'SLURM_JOB_ID': '77',
    'SLURM_JOB_NAME': 'transducer',
    'SLURM_NNODES': '1',
    'SLURM_NTASKS': '2',
    'SLURM_NTASKS_PER_NODE': '2',
    'MASTER_ADDR': '127.0.0.1',
    'GLOO_SOCKET_IFNAME': 'lo',
    'CUDA_VISIBLE_DEVICES': '',
    'OMP_NUM_THREADS': '1',
    'PYTHONUNBUFFERED': '1',
}
# No job gets as far as a validation, so only a signal can save.
ENDLESS = ['trainer.max_steps=1000000', '+trainer.check_val_every_n_epoch=1000000']
SMALL = ['model.train_ds.batch_size=2', 'model.train_ds.num_workers=1']


class Job:
    def __init__(self, folder, overrides):
        with socket.create_server(('127.0.0.1', 0)) as probe:
            port = probe.getsockname()[1]
        path = os.pathsep.join([str(folder / 'bin'), str(Path(sys.executable).parent), os.environ['PATH']])
        own = {'PATH': path, 'MASTER_PORT': str(port), 'PYTHONPATH': str(Path(nemo.__file__).parents[1])}
        self.folder, self.log = folder, folder / 'job.log'
        with self.log.open('w') as log:
            self.script = psutil.Popen(
                ['bash', folder / 'train.sbatch', folder, folder / 'run', *ENDLESS, *SMALL, *overrides],
                cwd=ROOT,
                env=os.environ | ALLOCATION | own,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def wait_for(self, condition):
        deadline = time.monotonic() + 400
        while not condition():
            assert self.script.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.1)

    def ranks(self):
        return [psutil.Process(int(pid)) for pid in (self.folder / 'bin/tasks').read_text().split()]

    def signal_the_step(self, signum):
        """The ranks, their workers and their watchdogs."""
        for process in [one for rank in self.ranks() for one in (rank, *rank.children(recursive=True))]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signum)

    def resumed_from(self):
        return Path(re.search(r'Restored all states from the checkpoint at (\S+)', self.log.read_text())[1]).name


@contextlib.contextmanager
def training(folder, *overrides):
    """A job that has taken a step. What is left of it after the block is killed."""
    job = Job(folder, overrides)
    try:
        job.wait_for(lambda: 'train_step_timing' in job.log.read_text())
        yield job
    finally:
        if job.script.poll() is None:
            for process in (job.script, *job.script.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            job.script.wait()


def step_of(path):
    from nemo.core.checkpoints.safe_load import read_data

    return read_data(path)['global_step']


def test_script_goes_on_after_a_requeue_a_preemption_and_a_stall(tmp_path):
    [script] = re.findall(r'```bash\n(.*?)```', (ROOT / 'docs/clusters.md').read_text(), re.DOTALL)
    (tmp_path / 'bin').mkdir()
    for name, text in {'train.sbatch': script, 'bin/srun': SRUN, 'bin/scontrol': SCONTROL, 'bin/calls': ''}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    tone_corpus.write_tokenizer(tmp_path / 'tokenizer')
    for name, count in ('train', 40), ('dev', 4):
        tone_corpus.write_manifest(tmp_path / f'{name}.json', tone_corpus.random_texts(count, count, max_words=1))
    calls, run = tmp_path / 'bin/calls', tmp_path / 'run/small_transducer'

    with training(tmp_path) as job:
        job.signal_the_step(signal.SIGUSR1)
        job.wait_for(calls.read_text)
    requeued_at = step_of(run / 'hpc_ckpt_1.ckpt')

    with training(tmp_path) as job:
        job.signal_the_step(signal.SIGTERM)
        assert (job.script.wait(200), job.resumed_from()) == (0, 'hpc_ckpt_1.ckpt'), job.log.read_text()
    [last] = run.rglob('*.ckpt')
    assert 0 < requeued_at < step_of(last)
    assert calls.read_text() == 'requeue 77\n'

    with training(tmp_path, '+exp_manager.stall_timeout=20') as job:
        job.ranks()[1].suspend()
        assert job.script.wait(200) != 0
    assert job.resumed_from() == last.name and 'Stall: no progress' in job.log.read_text()
    assert calls.read_text() == 'requeue 77\n' * 2
