# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Writes a checkpoint, or an EMA pair, so that a whole one is on disk at every moment.

1. The files are written under temporary names. A kill leaves only those behind.
2. For a pair, each is renamed to ``<name>.ready``, the first file last. From then on the pair can be completed.
3. The ``-last`` checkpoint that is being replaced gets the unfinished marker, so that two never compete.
4. The files get their names, the first file last.

Between 3 and 4 the only ``-last`` checkpoint is marked, but whole: see ``last_checkpoints``.
"""

import time
from pathlib import Path
from typing import Any, cast
from weakref import proxy

from lightning.fabric.plugins import TorchCheckpointIO
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import Strategy

from nemo.core.utils.agreed_saves import failing_together
from nemo.core.utils.whole_files import flush, naming_failures, partial_path, put_in_place, remove_partial_files
from nemo.utils import logging
from nemo.utils.app_state import AppState

_READY = '.ready'


def is_local(callback: Any) -> bool:
    """Whether the callback's folder is an ordinary path."""
    return callback.dirpath is not None and '://' not in str(callback.dirpath)


def writes_plain_files(callback: Any, trainer: Trainer) -> bool:
    """Whether a checkpoint is one local file, which rank 0 writes at once with Lightning's own code."""
    return (
        is_local(callback)
        and not callback.async_save
        and callback.save_last_n_optim_states < 0
        and (AppState().model_parallel_size or 1) == 1
        and getattr(trainer.save_checkpoint, '__func__', None) is Trainer.save_checkpoint
        and type(trainer.strategy).save_checkpoint is Strategy.save_checkpoint
        and type(trainer.strategy.checkpoint_io) is TorchCheckpointIO
    )


def save_whole(callback: Any, trainer: Trainer, filepath: str) -> None:
    """Saves for a ``NeMoModelCheckpoint``. All ranks must call."""
    logging.info(f'Saving step {trainer.global_step} to {filepath}, at {time.time()}.')
    ema = callback._ema_callback(trainer)
    targets = [Path(filepath), *([Path(callback._ema_format_filepath(filepath))] if ema else [])]
    partials = [partial_path(target) for target in targets]
    try:
        if ema is None:
            _write(callback, trainer, partials[0], targets[0])
        else:
            with ema.save_original_optimizer_state(trainer):
                _write(callback, trainer, partials[0], targets[0])
            with ema.save_ema_model(trainer):
                _write(callback, trainer, partials[1], targets[1])
        with failing_together(trainer):
            if trainer.is_global_zero:
                _publish(callback, trainer, partials, targets)
    finally:
        for partial in partials if trainer.is_global_zero else ():
            partial.unlink(missing_ok=True)
    callback._last_global_step_saved, callback._last_checkpoint_saved = trainer.global_step, filepath
    if trainer.is_global_zero:
        for logger in trainer.loggers:
            logger.after_save_checkpoint(cast(Any, proxy(callback)))


def tidy_interrupted_saves(callback: Any) -> None:
    """Completes a pair that was overwriting another, and drops all else that was being written. For rank 0."""
    folder = Path(callback.dirpath)
    for ready in list(folder.rglob(f'*{callback.FILE_EXTENSION}{_READY}')):
        first = ready.with_suffix('')
        if callback._is_ema_filepath(first):
            continue
        second = Path(callback._ema_format_filepath(str(first)))
        if first.exists():
            if _ready(second).exists():
                put_in_place(_ready(second), second)
            put_in_place(ready, first)
        else:  # exp_manager has already chosen the checkpoint before it
            second.unlink(missing_ok=True)
            ready.unlink()
    for ready in list(folder.rglob(f'*-EMA{callback.FILE_EXTENSION}{_READY}')):
        ready.unlink()
    remove_partial_files(folder)


def _write(callback: Any, trainer: Trainer, partial: Path, target: Path) -> None:
    # Not Trainer.save_checkpoint, in whose barrier the other ranks would wait for a rank 0 that has failed.
    checkpoint = trainer._checkpoint_connector.dump_checkpoint(callback.save_weights_only)
    with failing_together(trainer), naming_failures(target):
        trainer.strategy.save_checkpoint(checkpoint, partial)
        if trainer.is_global_zero:
            flush(partial)


def _publish(callback: Any, trainer: Trainer, sources: list[Path], targets: list[Path]) -> None:
    moves = list(zip(sources, targets, strict=True))[::-1]
    if len(moves) > 1:
        moves = [(source.replace(_ready(target)), target) for source, target in moves]
    previous, last = callback._previous_last_path, callback.last_model_path
    if previous and targets[0] == Path(last) and callback._should_remove_checkpoint(trainer, previous, last):
        callback.set_checkpoint_unfinished_marker(previous)
    for source, target in moves:
        put_in_place(source, target)
    callback.remove_checkpoint_unfinished_marker(targets[0])


def _ready(path: Path) -> Path:
    return path.with_name(path.name + _READY)
