# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Imports NeMo once, then forks the ranks of each job that the test process sends, and watches them.

It runs no test code itself. Every rank therefore starts clean of the threads, singletons and CUDA state that earlier
tests leave in the test process, any of which can hang or crash a forked child.
"""

import faulthandler
import gc
import importlib
import os
import pickle
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from tests.multirank import processes
from tests.multirank.client import Deadlock, Job, RankFailed, TooSlow
from tests.multirank.devices import ranks_on

_POLL_SECONDS = 0.1
_STACK_SIGNAL = signal.SIGUSR2


def _fork(body: Callable[[], None], connection: Connection) -> int:
    if pid := os.fork():
        return pid
    try:
        connection.close()  # or the test would never see the server's death
        body()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _host_store(listener: socket.socket) -> None:
    """Hosts the rendezvous, as torchrun's agent does. The port is already listening, so no rank sleeps to retry."""
    import torch.distributed

    host, port = listener.getsockname()
    settings = {'is_master': True, 'wait_for_workers': False, 'master_listen_fd': listener.fileno()}
    # Under older torch, libuv's store takes no open socket.
    _store = torch.distributed.TCPStore(host, port, use_libuv=torch.__version__ >= '2.8', **settings)
    signal.pause()


def _be_rank(job: Job, rank: int, port: int) -> None:
    def publish(kind: str, content: bytes) -> None:
        partial_file = job.folder / f'{rank}.partial'
        partial_file.write_bytes(content)
        partial_file.rename(job.folder / f'{rank}.{kind}')

    log = os.open(job.folder / f'{rank}.log', os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.enable(log)
    faulthandler.register(_STACK_SIGNAL, os.open(job.folder / f'{rank}.stack', os.O_WRONLY | os.O_CREAT))
    os.chdir(job.folder / 'work')
    tempfile.tempdir = os.environ['TMPDIR'] = str(job.folder / 'tmp')  # killed ranks can't tidy up
    os.environ.update(MASTER_ADDR='127.0.0.1', MASTER_PORT=str(port), TORCHELASTIC_USE_AGENT_STORE='True')
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(job.world_size), TORCHELASTIC_RUN_ID='test')
    os.environ.update(job.device.rank_variables(rank, job.world_size))
    sys.path[:] = job.import_path
    try:
        function, args, kwargs = pickle.loads(job.call)
        if job.device.start:
            job.device.start()
        with ranks_on(job.device):
            publish('result', pickle.dumps(function(*args, **kwargs)))
    except BaseException:
        publish('error', traceback.format_exc().encode())
    # Leaving would close gloo's sockets, and turn a peer's endless wait, as NCCL has it, into a connection error.
    while True:
        signal.pause()


def _watch(job: Job, pids: list[int], connection: Connection) -> list[bytes] | Exception:
    results = [job.folder / f'{rank}.result' for rank in range(job.world_size)]
    deadline, idle = time.monotonic() + job.timeout, processes.IdleClock()
    while not all(result.exists() for result in results):
        if connection.poll(_POLL_SECONDS):
            raise EOFError  # the test process sends nothing during a job, so it has gone
        if any(job.folder.glob('*.error')) or any(map(_death, pids)):
            return RankFailed(_report('A rank failed.', job, pids))
        if idle.poll() > job.patience:
            return Deadlock(_report(f'No rank has done any work for {job.patience:g} s.', job, pids))
        if time.monotonic() > deadline:
            return TooSlow(_report(f'The ranks are still working after {job.timeout:g} s.', job, pids))
    return [result.read_bytes() for result in results]


def _death(pid: int) -> str | None:
    status = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    if status is None:
        return None
    if status.si_code == os.CLD_EXITED:
        return f'exited with status {status.si_status}'
    return f'was killed by {signal.Signals(status.si_status).name}'


def _report(headline: str, job: Job, pids: list[int]) -> str:
    return '\n'.join([headline, *(f'Rank {rank} {_fate(job.folder, rank, pid)}' for rank, pid in enumerate(pids))])


def _fate(folder: Path, rank: int, pid: int) -> str:
    if (error := folder / f'{rank}.error').exists():
        return f'raised:\n{error.read_text()}'
    if death := _death(pid):
        log = folder / f'{rank}.log'
        output = log.read_text(errors='replace').partition('Fatal Python error')[0] if log.exists() else ''
        return '\n'.join([f'{death}. Its last output:', *output.splitlines()[-3:]])
    if (folder / f'{rank}.result').exists():
        return 'finished.'
    stack_file, stack = folder / f'{rank}.stack', ''
    if not stack_file.exists():
        return 'has not started.'
    os.kill(pid, _STACK_SIGNAL)
    for _ in range(100):
        time.sleep(_POLL_SECONDS)
        previous, stack = stack, stack_file.read_text(errors='replace')
        if stack and stack == previous:
            break
    return f'is at:\n{stack}'


def _run(job: Job, connection: Connection) -> list[bytes] | Exception:
    (job.folder / 'work').mkdir()
    (job.folder / 'tmp').mkdir()
    try:
        with socket.create_server(('127.0.0.1', 0)) as listener:
            port = listener.getsockname()[1]
            _fork(partial(_host_store, listener), connection)
        pids = [_fork(partial(_be_rank, job, rank, port), connection) for rank in range(job.world_size)]
        return _watch(job, pids, connection)
    finally:
        processes.kill_descendants()


def serve(connection: Connection) -> None:
    preload, sees_gpus = connection.recv()
    if preload:
        preload()
    if not sees_gpus:  # or the import would start CUDA, which a forked rank could then not use
        importlib.import_module('nemo.collections.asr')
        importlib.import_module('librosa.filters')  # which a rank's first model would wait for
    gc.freeze()  # a collection in a rank would otherwise copy every page of what was imported
    processes.adopt_orphans()
    try:
        while True:
            connection.send(_run(connection.recv(), connection))
    except (EOFError, ConnectionError):
        os._exit(0)  # tearing down the imports takes seconds, and the test process is waiting


if __name__ == '__main__':
    serve(Connection(int(sys.argv[1])))
