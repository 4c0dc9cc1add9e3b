# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The test's side of the harness."""

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, TypeVar

from tests.multirank.devices import Device, current_device

Result = TypeVar('Result')

_SERVER_ENVIRONMENT = {
    # Forking is safe only while no thread pool exists.
    'OMP_NUM_THREADS': '1',
    'MKL_NUM_THREADS': '1',
    'OPENBLAS_NUM_THREADS': '1',
    'NUMBA_NUM_THREADS': '1',
    'GLOO_SOCKET_IFNAME': 'lo',
    'HF_HUB_OFFLINE': '1',
    'HF_HUB_DISABLE_TELEMETRY': '1',
    'WANDB_MODE': 'disabled',
    'PYTHONUNBUFFERED': '1',
}
# If the tests themselves run under a launcher, Lightning and NeMo would take its rank for ours.
_LAUNCHER_PREFIXES = ('SLURM_', 'TORCHELASTIC_', 'OMPI_', 'PMI_', 'MASTER_', 'LOCAL_RANK', 'RANK', 'WORLD_SIZE')


class Deadlock(AssertionError):
    """The ranks stopped working before all had finished. The message has each rank's stack."""


class RankFailed(AssertionError):
    """A rank raised an exception or died."""


class TooSlow(AssertionError):
    """The ranks were still working at the timeout."""


@dataclass
class Job:
    world_size: int
    call: bytes  # pickled apart, so that only the ranks import the test's module
    import_path: list[str]
    folder: Path
    patience: float
    timeout: float
    device: Device


class _Server:
    def __init__(self, setup: bytes, sees_gpus: bool) -> None:
        self.connection, theirs = Pipe()
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_LAUNCHER_PREFIXES)}
        environment.update(_SERVER_ENVIRONMENT, PYTHONPATH=os.pathsep.join(sys.path))
        if not sees_gpus:
            environment['CUDA_VISIBLE_DEVICES'] = ''
        # Started from its own folder, so that only PYTHONPATH decides which NeMo it imports. Its own session keeps
        # it alive through a signal to the test's process group: it then sees the pipe close, and ends the ranks.
        self.process = subprocess.Popen(
            [sys.executable, '-m', 'tests.multirank.server', str(theirs.fileno())],
            cwd=Path(__file__).parent,
            env=environment,
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
        theirs.close()
        self.connection.send_bytes(setup)

    def stop(self) -> None:
        self.connection.close()
        self.process.wait()


# By pickled setup, the most recently used last. Each holds its own copy of NeMo, so only a few are kept.
_servers: dict[bytes, _Server] = {}
_MOST_SERVERS = 3


@atexit.register
def _stop_servers(keep: int = 0) -> None:
    while len(_servers) > keep:
        _servers.pop(next(iter(_servers))).stop()


def _server_for(preload: Callable[[], object] | None, sees_gpus: bool) -> _Server:
    key = pickle.dumps((preload, sees_gpus))
    _servers[key] = _servers.pop(key, None) or _Server(key, sees_gpus)
    _stop_servers(keep=_MOST_SERVERS)
    return _servers[key]


def run_ranks(
    world_size: int,
    function: Callable[..., Result],
    *args: Any,
    patience: float = 3.0,
    timeout: float = 240.0,
    preload: Callable[[], object] | None = None,
    **kwargs: Any,
) -> list[Result]:
    """Calls `function(*args, **kwargs)` on each rank, with the variables that torchrun sets, and returns the results.

    The function, its arguments and its result must pickle. The ranks share a temporary working directory. What they
    print goes to this process's standard output. They compute on the CPU, unless the call is inside `ranks_on`.

    Args:
        world_size: The number of ranks.
        function: What a rank does. It starts its own process group, or lets a Trainer do so.
        patience: Seconds without work on any rank that make a deadlock. It must exceed any deliberate sleep.
        timeout: Seconds after which ranks that are still working are given up.
        preload: Runs before NeMo is imported, for settings that an import reads. Each one gets its own server.

    Raises:
        Deadlock, RankFailed, TooSlow: After every process that the ranks started has been ended.
    """
    call = pickle.dumps((function, args, kwargs))
    device = current_device()
    server = _server_for(preload, device.is_hardware)
    with tempfile.TemporaryDirectory(prefix='ranks-') as folder:
        try:
            server.connection.send(Job(world_size, call, sys.path, Path(folder), patience, timeout, device))
            outcome = server.connection.recv()
        except BaseException as error:  # Ctrl-C and pytest-timeout too
            _stop_servers()
            if isinstance(error, EOFError | ConnectionError):
                raise RuntimeError('The rank server died. Its own message is in the captured stderr.') from error
            raise
        finally:
            for log in sorted(Path(folder).glob('*.log')):
                print(f'----- output of rank {log.stem} -----\n{log.read_text(errors="replace")}')
    if isinstance(outcome, Exception):
        raise outcome
    return [pickle.loads(result) for result in outcome]
