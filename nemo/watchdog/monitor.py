# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The process beside a rank. It keeps track of the rank and its workers, and runs the plugins."""

import os
import pickle
import resource
import select
import selectors
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nemo.watchdog import processes
from nemo.watchdog.channel import Channel, Message
from nemo.watchdog.heartbeat import Heartbeat
from nemo.watchdog.peers import Link, Peers
from nemo.watchdog.plugin import Plugin
from nemo.watchdog.processes import Process

__all__ = ['Monitor', 'Orders', 'main']


_TICK_SECONDS = 0.5
_LONGEST_TICK_SECONDS = 2
_WAIT_SECONDS = 2
# A scheduler sends these to every process of a job. What they mean is for the rank to say.
_IGNORED = ('SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGTERM', 'SIGUSR1', 'SIGUSR2')


@dataclass
class Orders:
    """What a rank tells its monitor at the start."""

    rank: int
    world_size: int
    process: Process
    thread: int
    log_dir: str
    pulse: int  # the descriptor of the heartbeat
    channel: int  # that of the socket to the rank
    link: Link | None
    duties: list[Plugin]


class Monitor:
    """The event loop of the process that watches one rank.

    Plugins also hear ``left``, with a ``fate``, when the rank leaves the run, and ``gone`` when its process ends.
    """

    def __init__(self, orders: Orders) -> None:
        self.rank, self.world_size, self.process = orders.rank, orders.world_size, orders.process
        self.thread, self.log_dir, self.plugins = orders.thread, orders.log_dir, orders.duties
        self.name = f"rank {self.rank} (pid {self.process.pid} on {socket.gethostname()})"
        self.heartbeat = Heartbeat(orders.pulse)
        self.duties, self.pulse = self.plugins, self.heartbeat  # their names in earlier releases
        self.fate: str | None = None  # set once the rank is out of the run
        self.workers: dict[int, Process] = {}
        self.clock = 0.0  # seconds, less those for which the job was suspended
        self.last_beat = 0.0
        self._beats, self._is_done, self._questions = 0, False, 0
        self._inbox: list[Message] = []
        self._selector = selectors.DefaultSelector()
        self._channel = Channel(socket.socket(fileno=orders.channel))
        self._selector.register(self._channel, selectors.EVENT_READ)
        self.peers = Peers(self.rank, orders.link, self._selector)

    def run(self) -> None:
        """Runs until the rank has left the run and no plugin is busy, or the rank has gone."""
        for plugin in self.plugins:
            plugin.monitor = self
            plugin.start()
        last_tick = time.monotonic()
        while not self._is_done and (self.fate is None or any(plugin.is_busy() for plugin in self.plugins)):
            self._listen(last_tick + _TICK_SECONDS - time.monotonic())
            if (passed := time.monotonic() - last_tick) >= _TICK_SECONDS and not self._is_done:
                last_tick += passed
                self._tick(min(passed, _LONGEST_TICK_SECONDS))
        self.peers.close(self.fate or "has left the run")

    def ask(self, kind: str, **content: Any) -> Message | None:
        """Asks the plugins in the rank, and returns the answer. None if the rank can run no Python."""
        self._questions += 1
        self._channel.send({'kind': kind, 'number': self._questions, **content})
        deadline = time.monotonic() + _WAIT_SECONDS
        answers = select.poll()  # select() takes no descriptor above 1,023, and this one's number is the rank's
        answers.register(self._channel, select.POLLIN)
        while answers.poll(1000 * max(0, deadline - time.monotonic())):
            if (messages := self._read_rank()) is None:
                break
            for message in messages:
                if message['kind'] == 'answer' and message['number'] == self._questions:
                    return message
        return None

    def describe(self, at_length: bool = False) -> list[str]:
        """What all plugins know of the rank."""
        return [line for plugin in self.plugins for line in plugin.describe(at_length)]

    def say(self, headline: str, *lines: str) -> None:
        """Writes to standard error and the run's error log. The rank's own logger may be stuck or dead."""
        text = '\n    '.join([f"[NeMo watchdog {time.strftime('%Y-%m-%d %H:%M:%S')}] {headline}", *lines]) + '\n'
        _within_limit(lambda: os.write(2, b'\n' + text.encode(errors='backslashreplace')))
        self.write('nemo_error_log.txt', text)

    def write(self, name: str, text: str) -> str | None:
        """Appends to a file in the log folder. Returns its path, or None if that failed."""
        path = os.path.join(self.log_dir, name)

        def append() -> None:
            with open(path, 'a', encoding='utf-8', errors='backslashreplace') as file:
                file.write(text)

        return path if _within_limit(append) else None

    def end_rank(self) -> None:
        """Ends the rank with a status other than 0, and then its workers and this monitor."""
        self._find_workers()
        self.ask('exit')  # as a container's first process, the rank would be immune to SIGKILL from inside
        self.process.send(signal.SIGKILL)
        self.fate = "was ended by its watchdog"
        self._end_workers()

    def _listen(self, seconds: float) -> None:
        for key, _ in self._selector.select(0 if self._inbox else max(0, seconds)):
            if key.fileobj is self._channel:
                self._read_rank()
            else:
                self._inbox.extend(self.peers.read(key.fileobj))
        self._deliver()

    def _read_rank(self) -> list[Message] | None:
        messages = self._channel.receive()
        if messages is None:
            with suppress(KeyError):
                self._selector.unregister(self._channel)
        self._inbox.extend(messages or ())
        return messages

    def _deliver(self) -> None:
        self._inbox.extend(self.peers.own_messages())
        while self._inbox and not self._is_done:
            message = self._inbox.pop(0)
            for plugin in self.plugins:
                plugin.hear(message)
            if message['kind'] == 'left':
                self.fate = message['fate']
                self._channel.send({'kind': 'noted'})
            self._is_done |= message['kind'] == 'dismissed'
            self._inbox.extend(self.peers.own_messages())

    def _tick(self, seconds: float) -> None:
        self.clock += seconds
        if (beats := self.heartbeat.beats()) != self._beats:
            self._beats, self.last_beat = beats, self.clock
        if os.getppid() != self.process.pid:  # the channel doesn't tell, since forked workers keep it open
            self._listen(0)  # for its last words
            self._inbox.append({'kind': 'gone'})
            self._deliver()
            self.fate = self.fate or self.process.fate()
            self._end_workers()
            return
        self._find_workers()
        for plugin in self.plugins:
            if not self._is_done:
                plugin.tick()
        self._deliver()

    def _find_workers(self) -> None:
        known = filter(None, map(Process.now, self.workers.values()))
        self.workers = {found.pid: found for found in (*known, *processes.workers_of(self.process.pid, self.thread))}

    def _end_workers(self) -> None:
        """Kills the DataLoader workers. One that is stuck in a read would never notice that its parent has gone."""
        for worker in (*self.workers.values(), *processes.workers_holding(self.heartbeat.descriptor)):
            processes.kill_tree(worker)
        self._is_done = True


def _within_limit(write: Callable[[], object]) -> bool:
    """Tries a write for a limited time: the file system that has stalled the job may be the log's."""
    done = threading.Event()

    def attempt() -> None:
        with suppress(OSError):
            write()
            done.set()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(_WAIT_SECONDS)
    return done.is_set()


def main() -> None:
    """Runs a monitor, with the pickled ``Orders`` on standard input."""
    for name in _IGNORED:
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    with suppress(OSError, ValueError):  # rank 0's has a socket for each rank
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    Monitor(pickle.load(sys.stdin.buffer)).run()
    os._exit(0)
