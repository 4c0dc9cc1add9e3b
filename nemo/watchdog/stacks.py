# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Gets the Python stacks of a rank or a forked worker, even while native code holds the GIL."""

import faulthandler
import os
import re
import signal
import time

from nemo.watchdog.heartbeat import nameless_file
from nemo.watchdog.processes import Process, read_proc

__all__ = ['StackDumps', 'place_in']


_POLL_SECONDS, _POLLS = 0.05, 20
_FRAME = re.compile(r'File "(.*)", line (\d+),? in (.*)')
_PLUMBING = re.compile(r'/(torch|lightning|lightning_utilities|wrapt)/|/lib/python[\d.]+/(?!site-|dist-)|^<')


class StackDumps:
    """Made in the rank. SIGURG is ignored by default, so it can't end a process that has lost the handler."""

    def __init__(self) -> None:
        self.descriptor = nameless_file(0)
        self._is_ours = not _has_handler(os.getpid())  # a script or a library may have its own use for it
        self.listen()

    def listen(self) -> None:
        """Also after something has reset the handler."""
        if self._is_ours:
            self.stop_listening()
            faulthandler.register(signal.SIGURG, self.descriptor, all_threads=True)

    def stop_listening(self) -> None:
        """Puts the default back."""
        if self._is_ours:
            faulthandler.unregister(signal.SIGURG)

    def of(self, process: Process) -> str:
        """In the monitor. Empty if the process doesn't respond, as when it is stopped or stuck in the kernel."""
        if not (self._is_ours and _has_handler(process.pid)):
            return ''
        start = end = os.fstat(self.descriptor).st_size
        process.send(signal.SIGURG)
        for _ in range(_POLLS):
            time.sleep(_POLL_SECONDS)
            earlier, end = end, os.fstat(self.descriptor).st_size
            if start < earlier == end:
                break
        return os.pread(self.descriptor, end - start, start).decode(errors='replace')


def _has_handler(pid: int) -> bool:
    caught = re.search(r'SigCgt:\s*(\w+)', read_proc(f'{pid}/status'))
    return bool(caught and int(caught[1], 16) >> (signal.SIGURG - 1) & 1)


def place_in(stacks: str) -> str | None:
    """The innermost frame of the Trainer's thread, and the nearest one that is NeMo's or the user's."""
    threads = stacks.strip().split('\n\n')
    frames = _FRAME.findall(next((thread for thread in threads if 'trainer/trainer.py' in thread), threads[-1]))
    within_run = frames[: next((n for n, frame in enumerate(frames) if frame[2] == '_run'), len(frames))]
    chosen = frames[:1] + [frame for frame in within_run if not _PLUMBING.search(frame[0])][:1]
    words = [f"{name} ({os.path.basename(file)}:{line})" for file, line, name in dict.fromkeys(chosen)]
    return ', under '.join(words) or None
