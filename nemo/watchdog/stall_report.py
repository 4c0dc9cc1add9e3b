# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""One rank's account of a stall."""

import os
import re
import socket
from contextlib import suppress
from typing import TYPE_CHECKING

from nemo.watchdog.channel import Message
from nemo.watchdog.processes import Process, open_files, read_proc
from nemo.watchdog.stacks import StackDumps, place_in

if TYPE_CHECKING:
    from nemo.watchdog.monitor import Monitor

__all__ = ['write_report']


_STATES = {'R': "running", 'S': "asleep", 'D': "stuck in the kernel", 'T': "stopped", 't': "stopped", 'Z': "dead"}
_NOT_DATA = ('/dev/', '/proc/', '/sys/', '/memfd:')
# Workers that are stuck in the kernel take a second each, and rank 0 doesn't wait for ever.
_MOST_SILENT_WORKERS = 3


def write_report(monitor: 'Monitor', dumps: StackDumps, stem: str, idle_seconds: float) -> Message:
    """Writes the report to the rank's log folder, and returns what the summary needs."""
    process, position = monitor.process, monitor.heartbeat.position()
    condition, stacks = _condition(process), dumps.of(process)
    state = monitor.ask('state', trace=os.path.join(monitor.log_dir, f'{stem}-collectives-{monitor.rank}'))
    state = state or {'fault': "the rank runs no Python: it is stopped, or native code holds the GIL"}
    stacks = stacks or state.get('stacks', '')
    lines = [
        f"Stall report of {monitor.name}",
        f"No progress for {idle_seconds:.0f} s: {position}",
        f"Process: {condition}",
        f"Memory: {_memory(process)}; the node has {_gib('MemAvailable', read_proc('meminfo'))} available",
        *_torch_lines(state),
        *monitor.describe(at_length=True),
        *_open_data(process),
        f"\n{stacks.strip() or 'It gave no stacks.'}",
    ]
    silent = 0
    for worker in monitor.workers.values():
        lines += [f"\nLoader worker (pid {worker.pid}): {_condition(worker)}; {_memory(worker)}", *_open_data(worker)]
        own = dumps.of(worker) if silent < _MOST_SILENT_WORKERS else ''
        silent += not own
        lines.append(own.strip() or "It gave no stacks.")
    path = monitor.write(f'{stem}-rank{monitor.rank}.txt', '\n'.join(lines) + '\n')
    if path is None:
        monitor.say(f"{monitor.log_dir!r} can't be written to, so the report follows here.", *lines)
    return {
        'position': position if monitor.fate is None else f"out of the run, as it {monitor.fate}",
        'place': place_in(stacks) or condition,
        'entered': state.get('entered'),
        'unfinished': state.get('unfinished'),
        'details': monitor.describe(),
        'report': f"{socket.gethostname()}:{path}" if path else "on its standard error",
    }


def _torch_lines(state: Message) -> list[str]:
    lines = []
    if 'gpu_bytes' in state:
        allocated, reserved = (count / 2**30 for count in state['gpu_bytes'])
        lines.append(f"GPU memory: {allocated:.2f} GiB allocated, {reserved:.2f} GiB reserved")
    if 'entered' in state:
        lines.append(
            f"Collectives: {state['entered']} entered; unfinished: {', '.join(state['unfinished']) or 'none'}"
        )
    if 'fault' in state:
        lines.append(f"Collectives: unknown, since {state['fault']}")
    return lines


def _condition(process: Process) -> str:
    now, call = process.now(), read_proc(f'{process.pid}/wchan').strip('0')
    return (_STATES.get(now.state, now.state) if now else "gone") + (f", in the kernel's {call}" if call else '')


def _memory(process: Process) -> str:
    status = read_proc(f'{process.pid}/status')
    return f"{_gib('VmRSS', status)} resident, at most {_gib('VmHWM', status)}"


def _gib(field: str, text: str) -> str:
    found = re.search(rf'{field}:\s*(\d+)', text)
    return f"{int(found[1]) / 2**20:.2f} GiB" if found else "?"


def _open_data(process: Process) -> list[str]:
    """By the links alone. A look at the files themselves could hang as the job has."""
    paths = set()
    for link in open_files(process.pid):
        with suppress(OSError):
            paths.add(os.readlink(link))
    data = sorted(path for path in paths if path.startswith('/') and not path.startswith(_NOT_DATA))
    return [f"Open files: {', '.join(map(repr, data[:50]))}"] if data else []
