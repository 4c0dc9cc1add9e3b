# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Ends a rank whose launcher dies before the first run is set up, when there are no monitors yet.

Lightning's own launcher is rank 0. It watches the ranks that it starts, but they don't watch it, and would wait for
half an hour to meet it.
"""

import os
import sys
import threading

from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher
from lightning.pytorch.trainer.states import TrainerStatus

from nemo.watchdog.processes import Process, look_at
from nemo.watchdog.rendezvous import is_in_a_group

__all__ = ['follow_launcher', 'stop_following']


_VARIABLE = 'NEMO_LAUNCHING_RANK'
_POLL_SECONDS = 1
_has_met = threading.Event()


def follow_launcher(trainer: Trainer) -> None:
    """The launching rank names itself in the environment, since it may be dead before another can look."""
    launcher = trainer.strategy.launcher
    if not isinstance(launcher, _SubprocessScriptLauncher) or trainer.world_size == 1 or is_in_a_group():
        return
    if not isinstance(environment := launcher.cluster_environment, LightningEnvironment):
        return
    if not environment.creates_processes_externally and (own := look_at(os.getpid())):
        os.environ[_VARIABLE] = f'{own.pid} {own.started}'
    elif environment.local_rank() and (named := os.environ.pop(_VARIABLE, None)):
        pid, started = map(int, named.split())
        arguments = Process(pid, started, '', '', 0, 0), trainer
        threading.Thread(target=_follow, args=arguments, name='nemo-watchdog-launcher', daemon=True).start()


def stop_following() -> None:
    """The monitors take over. Later, the launcher may well finish first."""
    _has_met.set()
    os.environ.pop(_VARIABLE, None)


def _follow(launcher: Process, trainer: Trainer) -> None:
    while not _has_met.wait(_POLL_SECONDS):
        if is_in_a_group() and trainer.state.status != TrainerStatus.RUNNING:
            return  # the ranks have met under another Trainer
        if not launcher.is_alive():
            _exit(launcher)


def _exit(launcher: Process) -> None:
    try:
        print(f"[NeMo watchdog] The launching rank (pid {launcher.pid}) died. Ending this one.", file=sys.stderr)
        sys.stderr.flush()
    finally:
        os._exit(1)
