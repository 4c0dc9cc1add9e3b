# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Notices that no rank makes progress, has each write a report, and logs one summary."""

import re
import sys
import time
from math import inf
from typing import Any

from nemo.watchdog.channel import Message
from nemo.watchdog.plugin import Plugin
from nemo.watchdog.processes import read_proc
from nemo.watchdog.stacks import StackDumps
from nemo.watchdog.stall_report import write_report
from nemo.watchdog.stall_summary import summary

__all__ = ['ReportStalls', 'stall_duties', 'stall_plugins']


_ACTIONS = ('report', 'abort')
# Reading or writing this much is progress, as in a long save or while a buffer fills.
_BYTES_OF_PROGRESS = 2**20
# But only for this many timeouts without a step, since a loader can also read for ever and yield nothing.
_MOST_TIMEOUTS = 6
_ANSWER_SECONDS = 15
_AWAKE_SECONDS = 3


def stall_plugins(timeout: Any, action: Any, is_watched: bool) -> list[Plugin]:
    """Builds the plugins for ``stall_timeout`` and ``stall_action``, and turns on the flight recorder for them.

    Raises:
        ValueError: If one has a bad value.
    """
    if timeout is not None and (isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0):
        raise ValueError(f"exp_manager.stall_timeout is {timeout!r}. Set it to seconds above 0, or to null for none.")
    if action not in _ACTIONS:
        raise ValueError(f"exp_manager.stall_action is {action!r}. Set it to {' or '.join(_ACTIONS)}.")
    if action == 'abort' and (timeout is None or not is_watched or sys.platform != 'linux'):
        raise ValueError("exp_manager.stall_action=abort needs a stall_timeout, create_watchdog=true and Linux.")
    if timeout is not None and is_watched:
        from nemo.watchdog.flight_recorder import record_collectives  # a monitor may not import torch

        record_collectives()
    return [] if timeout is None else [ReportStalls(timeout, action == 'abort')]


stall_duties = stall_plugins  # its name in earlier releases


class ReportStalls(Plugin):
    """The plugin that detects a stall and has it reported.

    Rank 0's monitor judges for all, so a rank may wait for as long as another works, as in an uneven validation. A
    monitor that doesn't hear from rank 0's judges its own rank.
    """

    def __init__(self, timeout: float, aborts: bool) -> None:
        self.timeout, self.aborts = timeout, aborts

    def open_in_rank(self) -> list[int]:
        self.stacks = StackDumps()
        return [self.stacks.descriptor]

    def after_signals_were_reset(self) -> None:
        self.stacks.listen()

    def close_in_rank(self) -> None:
        self.stacks.stop_listening()

    def answer_in_rank(self, question: Message) -> Message | None:
        if question['kind'] != 'state':
            return None
        from nemo.watchdog.torch_state import torch_state

        return torch_state(question['trace'])

    def start(self) -> None:
        self._own_progress = self._any_progress = self._heard_first = self._asked_at = 0.0
        self._heard_awake = self._suspended = -inf
        self._bytes: dict[int, int] = {}
        self._moved, self._is_reported = 0, False
        self._answers: dict[int, Message] | None = None  # while they are being gathered
        self._fates: dict[int, str] = {}

    def tick(self) -> None:
        monitor = self.monitor
        if monitor.fate is not None:
            return
        if self._has_worked():
            self._own_progress = monitor.clock
            self._note_progress()
            if monitor.rank:
                monitor.peers.tell_neighbours('progress')
        is_stopped = (now := monitor.process.now()) is not None and now.state == 'T'
        if not (monitor.rank and is_stopped):
            monitor.peers.tell_neighbours('awake' if monitor.rank else 'judging')
        if is_stopped and monitor.clock - self._heard_awake > _AWAKE_SECONDS:
            self._suspended = monitor.clock  # Ctrl-Z has stopped all ranks, but doesn't reach a monitor
        idle = monitor.clock - max(self._any_progress, self._suspended)
        if self._answers is not None:
            self._conclude()
        elif self._is_judge() and not self._is_reported and idle >= self.timeout:
            stamp = time.strftime('%Y%m%d-%H%M%S')
            if not monitor.rank:
                monitor.peers.tell_neighbours('report', stamp=stamp)
            self._is_reported, self._asked_at = True, monitor.clock
            self._answers = {monitor.rank: self._report(stamp)}

    def hear(self, message: Message) -> None:
        monitor, kind = self.monitor, message['kind']
        if kind == 'progress':
            self._note_progress()
        elif kind == 'judging':
            self._heard_first = monitor.clock
        elif kind == 'awake':
            self._heard_awake = monitor.clock
        elif kind == 'report':
            self._is_reported = True
            monitor.peers.tell_neighbours('reported', answer=self._report(message['stamp']))
        elif kind == 'reported' and self._answers is not None:
            self._answers[message['rank']] = message['answer']
        elif kind in ('goodbye', 'lost'):
            self._fates[message['rank']] = message.get('fate', "is gone, with its watchdog")
        elif kind == 'abort':
            monitor.end_rank()

    def _is_judge(self) -> bool:
        monitor = self.monitor
        is_led = 0 in monitor.peers.connected and monitor.clock - self._heard_first < _ANSWER_SECONDS
        return not is_led

    def _has_worked(self) -> bool:
        """Other threads of the rank don't count: a logger's would write through any stall."""
        monitor = self.monitor
        threads = {monitor.process.pid: monitor.thread} | {pid: pid for pid in monitor.workers}
        before, self._bytes = self._bytes, {pid: _bytes_moved(pid, thread) for pid, thread in threads.items()}
        self._moved += sum(max(0, count - before.get(pid, count)) for pid, count in self._bytes.items())
        idle = monitor.clock - monitor.last_beat
        if idle and (self._moved < _BYTES_OF_PROGRESS or idle > (_MOST_TIMEOUTS - 1) * self.timeout):
            return False
        self._moved = 0
        return True

    def _note_progress(self) -> None:
        if self._is_reported and self._answers is None:
            self._is_reported = False
            if self._is_judge():
                self.monitor.say(f"The job goes on, after {self.monitor.clock - self._any_progress:.0f} s.")
        self._any_progress = self.monitor.clock

    def _report(self, stamp: str) -> Message:
        monitor = self.monitor
        return write_report(monitor, self.stacks, f'stall-{stamp}', monitor.clock - self._own_progress)

    def _conclude(self) -> None:
        monitor, answers = self.monitor, self._answers or {}
        awaited = set() if monitor.rank else monitor.peers.connected - answers.keys()
        if awaited and monitor.clock - self._asked_at < _ANSWER_SECONDS:
            return
        self._answers = None
        others = {0} if monitor.rank else set(range(monitor.world_size)) - answers.keys()
        absent = {rank: self._fates.get(rank, "does not answer") for rank in others}
        has_resumed = self._any_progress > self._asked_at
        ends = self.aborts and not has_resumed
        outcome = "Ending the job, as stall_action=abort." if ends else "The job is left running."
        monitor.say(*summary(self.timeout, answers, absent), outcome)
        self._is_reported = not has_resumed
        if ends:
            if not monitor.rank:
                monitor.peers.tell_neighbours('abort')
            monitor.end_rank()


def _bytes_moved(pid: int, thread: int) -> int:
    return sum(map(int, re.findall(r'[rw]char: (\d+)', read_proc(f'{pid}/task/{thread}/io'))))
