# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Ends the whole job when a rank or a loader worker has died.

The survivors first get time to fail by themselves, with their own tracebacks. If all ranks raise, and the script
catches that, nothing is ended.
"""

import socket
from math import inf

from nemo.watchdog.channel import Message
from nemo.watchdog.plugin import Plugin

__all__ = ['EndAfterDeath']


class EndAfterDeath(Plugin):
    """The plugin that ends the job. No rank outlasts a death by much more than twice ``grace_seconds``."""

    grace_seconds = 20.0

    def start(self) -> None:
        self._cause: str | None = None  # the first failure that is known, on any rank
        self._is_stopping = False  # on request, so that a launcher's kill is no news
        self._failed_at = self._raised_at = self._exiting_at = inf
        self._dead_workers: dict[int, float] = {}
        self._lost: dict[int, float] = {}

    def hear(self, message: Message) -> None:
        monitor, kind = self.monitor, message['kind']
        if kind == 'left' and message['has_failed']:
            self._raised_at = monitor.clock
            self._announce(f"{monitor.name} {message['fate']}")
        elif kind == 'left' and message['was_stopped']:
            monitor.peers.tell_all('stopping')
        elif kind == 'gone' and monitor.fate is None:
            self._report_death()
        elif kind == 'failed' and self._cause is None:
            self._cause, self._failed_at = message['cause'], monitor.clock
            if not monitor.rank and message['said_on'] not in (None, socket.gethostname()):
                monitor.say(f"The job has failed: {self._cause}.")
        elif kind == 'stranded' and self._raised_at < inf:
            self._end(f"the other ranks were left waiting after {self._cause}")
        elif kind == 'stopping':
            self._is_stopping = True
        elif kind == 'exiting':
            self._exiting_at = monitor.clock
        elif kind == 'lost':
            self._lost[message['rank']] = monitor.clock

    def tick(self) -> None:
        monitor, grace = self.monitor, self.grace_seconds
        if monitor.fate is not None:
            if monitor.clock - self._exiting_at >= 2 * grace:
                self._end(f"it {monitor.fate}, and has not exited in {2 * grace:g} s")
        elif monitor.clock - self._failed_at >= grace:
            monitor.peers.tell_all('stranded')
            self._end(str(self._cause))
        elif cause := self._unnoticed_worker_death() or self._lost_node():
            self._announce(cause)
            self._end(cause, *monitor.describe())

    def is_busy(self) -> bool:
        return self._exiting_at < inf or 0 <= self.monitor.clock - self._raised_at < 3 * self.grace_seconds

    def _report_death(self) -> None:
        monitor = self.monitor
        cause = f"{monitor.name} {monitor.process.fate()}"
        if self._cause is None and not self._is_stopping:
            monitor.say(
                f"The job has failed: {cause}.", f"It was {monitor.heartbeat.position()}.", *monitor.describe()
            )
        self._announce(cause, said_on=socket.gethostname())

    def _unnoticed_worker_death(self) -> str | None:
        """torch raises on a worker's death from a signal handler, which can't run while the rank is in native code."""
        monitor = self.monitor
        dead = [pid for pid, worker in monitor.workers.items() if worker.state == 'Z' and worker.wait_status]
        self._dead_workers = {pid: self._dead_workers.get(pid, monitor.clock) for pid in dead}
        for pid, since in self._dead_workers.items():
            if monitor.clock - max(since, monitor.last_beat) >= self.grace_seconds:
                return f"a loader worker (pid {pid}) of rank {monitor.rank} {monitor.workers[pid].fate()}"
        return None

    def _lost_node(self) -> str | None:
        """Such a rank may have finished its work, so the job is ended only if this one then stands still."""
        monitor = self.monitor
        for rank, since in list(self._lost.items()):
            if monitor.clock - since >= 2 * self.grace_seconds:
                if monitor.clock - monitor.last_beat >= self.grace_seconds:
                    return f"rank {rank} is gone, with its watchdog"
                del self._lost[rank]
        return None

    def _announce(self, cause: str, said_on: str | None = None) -> None:
        if self._cause is None:
            self.monitor.peers.tell_all('failed', cause=cause, said_on=said_on)

    def _end(self, cause: str, *lines: str) -> None:
        self.monitor.say(f"Ending {self.monitor.name}: {cause}.", *lines)
        self.monitor.end_rank()
