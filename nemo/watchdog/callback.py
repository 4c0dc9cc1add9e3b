# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Has each run of a Trainer watched, from ``setup`` to ``teardown``, and marks its progress."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning.pytorch import Callback, LightningModule, Trainer

from nemo.utils import logging
from nemo.watchdog.launcher import follow_launcher, stop_following
from nemo.watchdog.plugin import Plugin
from nemo.watchdog.rendezvous import open_link

if TYPE_CHECKING:
    from nemo.watchdog.watched_run import WatchedRun

__all__ = ['Watchdog', 'install_watchdog']


# These are the process's and not the callback's, which has to pickle. A run inside another shares its monitor.
_run: 'WatchedRun | None' = None
_running: list['Watchdog'] = []


def install_watchdog(trainer: Trainer, log_dir: Path, duties: list[Plugin]) -> None:
    """Adds the callback, first, so that it hears of an exception before any callback that might hang on it."""
    if sys.platform != 'linux':
        logging.info("The watchdog needs Linux, and is off.")
        return
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    others = [callback for callback in callbacks if not isinstance(callback, Watchdog)]
    callbacks[:] = [Watchdog(os.path.abspath(log_dir), duties), *others]
    follow_launcher(trainer)


def _marks(phase: str, batch_at: int | None = None) -> Callable[..., None]:
    words = phase.encode()

    def hook(self: Callback, trainer: Trainer, *arguments: Any, **_: Any) -> None:
        if _run is not None:
            batch = arguments[batch_at] if batch_at and len(arguments) > batch_at else -1
            _run.heartbeat.beat(words, trainer.current_epoch, trainer.global_step, batch)

    return hook


class Watchdog(Callback):
    """The callback that runs a rank's monitor and heartbeat. It has no state, so checkpoints hold nothing of it."""

    def __init__(self, log_dir: str, duties: list[Plugin]) -> None:
        self.log_dir, self.plugins = log_dir, duties
        self.duties = self.plugins  # its name in earlier releases

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Starts the monitor. A run that can't have one goes on, with a warning."""
        global _run
        stop_following()
        if _run is None or _run.pid != os.getpid():
            _running.clear()
            _run = self._start(trainer)
        _running.append(self)
        self._mark_setup(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Tells the plugins that Lightning has just torn down its signal handlers."""
        self._mark_fit_end(trainer)
        for plugin in _run.plugins if _run else ():
            plugin.after_signals_were_reset()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Ends the monitor, so that nothing watches a script or a notebook between runs."""
        self._leave(None)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        """Tells the monitor of the exception, which the script may yet catch."""
        self._leave(exception)

    def _start(self, trainer: Trainer) -> 'WatchedRun | None':
        from nemo.watchdog.watched_run import WatchedRun  # its imports need a Unix

        rank, link = trainer.global_rank, None
        try:
            if trainer.world_size > 1:
                link = open_link(rank, trainer.world_size, trainer.num_nodes)
        except (OSError, RuntimeError) as error:
            _warn(f"The watchdog of rank {rank} can't reach the others, and watches this rank alone: {error}")
        try:
            return WatchedRun(rank, trainer.world_size, self.log_dir, link, self.plugins)
        except (OSError, RuntimeError) as error:
            _warn(f"The watchdog can't start, so rank {rank} is not watched: {error}")
            return None

    def _leave(self, error: BaseException | None) -> None:
        global _run
        if _running and _running[-1] is self:
            _running.pop()
            if _run is not None and not _running:
                run, _run = _run, None
                run.leave(error)

    _mark_setup = _marks("setting up")
    _mark_fit_end = _marks("ending the fit")
    on_fit_start = _marks("starting the fit")
    on_save_checkpoint = _marks("saving a checkpoint, or after that")
    on_train_start = on_train_epoch_start = _marks("starting a training epoch")
    on_train_batch_start = _marks("in training batch", 2)
    on_before_backward = _marks("in a backward pass")
    on_before_optimizer_step = _marks("in an optimizer step")
    on_train_batch_end = _marks("after training batch", 3)
    on_train_epoch_end = _marks("ending a training epoch")
    on_train_end = _marks("ending training")
    on_sanity_check_start = on_validation_start = _marks("starting validation")
    on_validation_batch_start = _marks("in validation batch", 2)
    on_validation_batch_end = _marks("after validation batch", 3)
    on_validation_epoch_end = on_validation_end = _marks("ending validation")
    on_test_start = _marks("starting the test")
    on_test_batch_start = _marks("in test batch", 2)
    on_test_batch_end = _marks("after test batch", 3)
    on_test_epoch_end = on_test_end = _marks("ending the test")
    on_predict_start = _marks("starting prediction")
    on_predict_batch_start = _marks("in prediction batch", 2)
    on_predict_batch_end = _marks("after prediction batch", 3)
    on_predict_epoch_end = on_predict_end = _marks("ending prediction")


def _warn(text: str) -> None:
    print(f"[NeMo watchdog] {text}", file=sys.stderr, flush=True)  # NeMo's logger is silent on most ranks
