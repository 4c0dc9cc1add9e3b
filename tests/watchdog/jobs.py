# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Starts real jobs as each launcher would, and watches their processes. It runs inside ``run_ranks(1, ...)``.

A job's first processes are forks of the caller, which spares them the import of NeMo.
"""

import os
import pickle
import re
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.multirank import processes, run_ranks

marks = [pytest.mark.system, pytest.mark.skipif(sys.platform != 'linux', reason='the watchdog needs Linux')]
SCRIPT = str(Path(__file__).with_name('script.py'))


@dataclass
class Outcome:
    statuses: list  # of the processes that were started; None for one that still runs
    left: list  # command lines
    log: str
    reports: dict  # by rank

    def assert_failed_as_a_whole(self):
        assert not self.left, f'the job did not end: {self.left}'
        assert all(self.statuses), f'a status is 0: {self.statuses}'


def supervised(function, *args, **kwargs):
    """What a function that starts a Job returns. Its jobs stand still on purpose."""
    return run_ranks(1, function, *args, patience=240, **kwargs)[0]


def run(launcher, function, *args, seconds=60):
    """For a job that ends by itself."""
    return Job(launcher, function, *args).outcome(seconds)


class Job:
    """Runs ``function(*args, **kwargs)`` on each rank.

    Args:
        launcher: 'lightning' or 'torchrun'; 'forking torchrun'; 'alone' for one process; or 'nodes', which starts each
            rank as a node with a folder of its own, and ends none of them.
    """

    def __init__(self, launcher, function, *args, ranks=2, **kwargs):
        processes.adopt_orphans()
        self.folder, self.statuses = Path.cwd(), {}
        (self.folder / 'call').write_bytes(pickle.dumps((function, args, kwargs)))
        for name in [name for name in os.environ if re.match('TORCHELASTIC|MASTER_|.*RANK$|.*WORLD_SIZE', name)]:
            del os.environ[name]
        with socket.create_server(('127.0.0.1', 0)) as free:
            port = str(free.getsockname()[1])
        os.environ.update(JOB_FOLDER=str(self.folder), PYTHONPATH=os.pathsep.join(sys.path))
        os.environ.update(MASTER_ADDR='127.0.0.1', MASTER_PORT=port, JOB_DEVICES=str(ranks), JOB_NODES='1')
        if launcher == 'nodes':
            os.environ.update(JOB_DEVICES='1', JOB_NODES=str(ranks), LOCAL_RANK='0')
            for rank in range(ranks):
                self._fork(_run_script, NODE_RANK=str(rank))
        elif launcher.endswith('torchrun'):
            forking = ['--run-path', '--start-method=fork'] if launcher != 'torchrun' else []
            options = [f'--nproc-per-node={ranks}', '--master-addr=127.0.0.1', f'--master-port={port}', *forking]
            self._fork(lambda: _run_torchrun([*options, SCRIPT]))
        else:
            self._fork(_run_script, **({'JOB_DEVICES': '1'} if launcher == 'alone' else {}))

    def _fork(self, body, **environment):
        if pid := os.fork():
            self.statuses[pid] = None
            return
        try:
            log = os.open(self.folder / 'output', os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.dup2(log, 1)
            os.dup2(log, 2)
            os.environ.update(environment)
            body()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def log(self):
        path = self.folder / 'output'
        return path.read_text(errors='replace') if path.exists() else ''

    def pid_of(self, name):
        """Waits for a process to call ``announce(name)``."""
        assert self.wait(lambda: (self.folder / name).exists(), 120), f'no {name}:\n{self.log()}'
        return int((self.folder / name).read_text())

    def kill(self, name):
        os.kill(self.pid_of(name), signal.SIGKILL)

    def wait_for(self, text, seconds=20):
        return self.wait(lambda: text in self.log(), seconds)

    def wait(self, condition, seconds):
        """Also ends when nothing of the job is left."""
        deadline = time.monotonic() + seconds
        while not condition() and self._left() and time.monotonic() < deadline:
            time.sleep(0.3)
        return condition()

    def outcome(self, seconds=60):
        """Once nothing of the job is left, or the time is up."""
        self.wait(lambda: False, seconds)
        left = []
        for pid in self._left():
            with suppress(OSError):
                left.append(Path(f'/proc/{pid}/cmdline').read_text()[:80])
        reports = {int(path.stem[-1]): path.read_text() for path in self.folder.rglob('stall-*-rank?.txt')}
        print(self.log())
        return Outcome(list(self.statuses.values()), left, self.log(), reports)

    def _left(self):
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self.statuses:
                    self.statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        return processes.descendants()


def _run_script():
    """Lightning's launcher starts the main module again."""
    from tests.watchdog import script

    main = sys.modules['__main__']
    main.__spec__, main.__file__, sys.argv = None, SCRIPT, [SCRIPT]
    script.main()


def _run_torchrun(arguments):
    from torch.distributed.run import main

    main(arguments)
