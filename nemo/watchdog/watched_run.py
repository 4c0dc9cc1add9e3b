# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The rank's side of a monitor: starts it, answers it, and tells it how the run ended."""

import copy
import functools
import os
import pickle
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from typing import Any

from hydra.core.hydra_config import HydraConfig

import nemo
from nemo.utils import logging
from nemo.watchdog.channel import Channel, Message
from nemo.watchdog.heartbeat import Heartbeat
from nemo.watchdog.monitor import Orders
from nemo.watchdog.peers import Link
from nemo.watchdog.plugin import Plugin
from nemo.watchdog.processes import look_at
from nemo.watchdog.stand_in import stand_in_for_monitor

__all__ = ['WatchedRun']


# It passes over nemo/__init__.py, which would double the time that a monitor takes to start.
_PROGRAM = (
    "import sys; nemo = sys.modules['nemo'] = type(sys)('nemo'); nemo.__path__ = sys.argv[1:]; "
    "from nemo.watchdog.monitor import main; main()"
)
_LEAVE_SECONDS = 10
# After an exception a monitor stays for a while, in case the process then hangs.
_failed_runs: list['WatchedRun'] = []


class WatchedRun:
    """A rank's handle on the monitor of one fit, validate, test or predict.

    Raises:
        OSError, RuntimeError: If the monitor can't be started.
    """

    def __init__(self, rank: int, world_size: int, log_dir: str, link: Link | None, duties: list[Plugin]) -> None:
        while _failed_runs:
            _failed_runs.pop()._tell('dismissed')
        self.pid, self.plugins = os.getpid(), copy.deepcopy(duties)
        self._noted, self._has_left, self._lock = threading.Event(), False, threading.Lock()
        self._under_hydra = HydraConfig.initialized()
        with ExitStack() as for_the_run, ExitStack() as for_the_start, ExitStack() as on_failure:
            inherited = [link.descriptor] if link else []
            if link:
                on_failure.callback(stand_in_for_monitor, link, rank)
            if (process := look_at(self.pid)) is None:
                raise OSError("/proc can't be read")
            self.heartbeat = Heartbeat()
            self.duties, self.pulse = self.plugins, self.heartbeat  # their names in earlier releases
            for_the_run.callback(self.heartbeat.close)
            for plugin in self.plugins:
                for descriptor in plugin.open_in_rank():
                    inherited.append(descriptor)
                    for_the_run.callback(os.close, descriptor)
                for_the_run.callback(plugin.close_in_rank)
            ours, theirs = socket.socketpair()
            ours.settimeout(None)  # whatever socket.setdefaulttimeout() has said
            for_the_start.enter_context(theirs)
            shared, thread = (self.heartbeat.descriptor, theirs.fileno()), threading.get_native_id()
            orders = Orders(rank, world_size, process, thread, log_dir, *shared, link, self.plugins)
            self._channel, self._monitor = Channel(ours), _start_monitor(orders, [*inherited, *shared])
            on_failure.callback(self._monitor.kill)
            threading.Thread(target=self._serve, args=[link, rank], name='nemo-watchdog', daemon=True).start()
            self._resources = for_the_run.pop_all()
            on_failure.pop_all()

    def leave(self, error: BaseException | None = None) -> None:
        """Waits until the monitor has said what it has to, so that this comes before a traceback."""
        is_asked_for = isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and not error.code)
        has_failed = error is not None and not is_asked_for
        fate = "has finished the run" if error is None else f"raised {_in_one_line(error)}"
        self._has_left = True
        self._tell('left', fate=fate, has_failed=has_failed, was_stopped=is_asked_for)
        if has_failed:
            _failed_runs.append(self)
            _watch_the_exit()
        with self._resources:  # torch raises here if another worker dies
            self._noted.wait(_LEAVE_SECONDS)
        if not has_failed:
            with suppress(subprocess.TimeoutExpired):
                self._monitor.wait(_LEAVE_SECONDS)

    def _tell(self, kind: str, **content: Any) -> None:
        if self.pid == os.getpid():
            with self._lock:
                self._channel.send({'kind': kind, **content})

    def _serve(self, link: Link | None, rank: int) -> None:
        while (messages := self._channel.receive()) is not None:
            for message in messages:
                self._obey(message)
        self._noted.set()
        with self._lock:
            self._channel.connection.close()
        status = self._monitor.wait()
        if link and status:
            stand_in_for_monitor(link, rank)
        elif link:
            os.close(link.descriptor)
        if not self._has_left:
            logging.warning(f"The watchdog's process ended with status {status}. This rank is no longer watched.")

    def _obey(self, message: Message) -> None:
        if message['kind'] == 'exit':
            os._exit(1)
        if message['kind'] == 'noted':
            self._noted.set()
        for plugin in self.plugins:
            if (answer := plugin.answer_in_rank(message)) is not None:
                self._tell('answer', number=message['number'], **answer)


def _start_monitor(orders: Orders, descriptors: list[int]) -> 'subprocess.Popen[bytes]':
    # In its own session, it outlives a launcher's signal to the rank's group for long enough to tidy up.
    monitor = subprocess.Popen(
        [sys.executable, '-I', '-S', *['-B'] * sys.dont_write_bytecode, '-c', _PROGRAM, *nemo.__path__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        pass_fds=descriptors,
        start_new_session=True,
    )
    assert monitor.stdin is not None
    with monitor.stdin:
        pickle.dump(orders, monitor.stdin)
    return monitor


def _in_one_line(error: BaseException) -> str:
    words = ''
    with suppress(Exception):
        words = ' '.join(str(error).split())[:300]
    return f"{type(error).__name__}({words!r})"


@functools.cache
def _watch_the_exit() -> None:
    # atexit would be too late: Python first waits for threads, and may hang there.
    with suppress(RuntimeError):  # it is exiting already
        threading._register_atexit(_announce_exit)  # type: ignore[attr-defined]


def _announce_exit() -> None:
    """A script that has caught the exception may take its time. Hydra catches each one, only to exit."""
    for run in _failed_runs:
        if hasattr(sys, 'last_value') or run._under_hydra:
            run._tell('exiting')
