# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Saves a checkpoint, or an EMA pair, atomically, so that a complete one is on disk at every moment.

1. The files are written under temporary names. A kill leaves only those behind.
2. For a pair, each is renamed to ``<name>.ready``, the first file last. From then on the pair can be completed.
3. The ``-last`` checkpoint that is being replaced gets the unfinished marker, so that two never compete.
4. The files get their names, the first file last.

Between 3 and 4 the only ``-last`` checkpoint is marked, but complete: ``resume.choose_last_checkpoint`` finds it.
"""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from weakref import proxy

from lightning.fabric.plugins import TorchCheckpointIO
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import Strategy

from nemo.core.checkpoints.atomic_file import (
    flush,
    move_into_place,
    name_file_in_errors,
    partial_path,
    remove_partial_files,
)
from nemo.core.checkpoints.rank_zero import raise_on_all_ranks
from nemo.utils import logging
from nemo.utils.app_state import AppState

if TYPE_CHECKING:
    from nemo.utils.callbacks import NeMoModelCheckpoint

__all__ = ['is_local', 'recover_interrupted_saves', 'save_atomically', 'writes_plain_files']


_READY = '.ready'


def is_local(callback: 'NeMoModelCheckpoint') -> bool:
    """Whether the callback's folder is an ordinary path."""
    return callback.dirpath is not None and '://' not in str(callback.dirpath)


def writes_plain_files(callback: 'NeMoModelCheckpoint', trainer: Trainer) -> bool:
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


def save_atomically(callback: 'NeMoModelCheckpoint', trainer: Trainer, filepath: str) -> None:
    """Saves a checkpoint, and its EMA file if it has one. A collective: all ranks must call."""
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
        with raise_on_all_ranks(trainer):
            if trainer.is_global_zero:
                _publish(callback, trainer, partials, targets)
    finally:
        for partial in partials if trainer.is_global_zero else ():
            partial.unlink(missing_ok=True)
    callback._last_global_step_saved, callback._last_checkpoint_saved = trainer.global_step, filepath
    if trainer.is_global_zero:
        for logger in trainer.loggers:
            logger.after_save_checkpoint(cast(Any, proxy(callback)))


def recover_interrupted_saves(callback: 'NeMoModelCheckpoint') -> None:
    """Completes an EMA pair that was overwriting another, and removes other partial files. Only rank 0 calls it."""
    folder = Path(callback.dirpath)
    for ready in list(folder.rglob(f'*{callback.FILE_EXTENSION}{_READY}')):
        first = ready.with_suffix('')
        if callback._is_ema_filepath(first):
            continue
        second = Path(callback._ema_format_filepath(str(first)))
        if first.exists():
            if _ready(second).exists():
                move_into_place(_ready(second), second)
            move_into_place(ready, first)
        else:  # exp_manager has already chosen the checkpoint before it
            second.unlink(missing_ok=True)
            ready.unlink()
    for ready in list(folder.rglob(f'*-EMA{callback.FILE_EXTENSION}{_READY}')):
        ready.unlink()
    remove_partial_files(folder)


def _write(callback: 'NeMoModelCheckpoint', trainer: Trainer, partial: Path, target: Path) -> None:
    # Not Trainer.save_checkpoint, in whose barrier the other ranks would wait for a rank 0 that has failed.
    checkpoint = trainer._checkpoint_connector.dump_checkpoint(callback.save_weights_only)
    with raise_on_all_ranks(trainer), name_file_in_errors(target):
        trainer.strategy.save_checkpoint(checkpoint, partial)
        if trainer.is_global_zero:
            flush(partial)


def _publish(callback: 'NeMoModelCheckpoint', trainer: Trainer, sources: list[Path], targets: list[Path]) -> None:
    moves = list(zip(sources, targets, strict=True))[::-1]
    if len(moves) > 1:
        moves = [(source.replace(_ready(target)), target) for source, target in moves]
    previous, last = callback._previous_last_path, callback.last_model_path
    if previous and targets[0] == Path(last) and callback._should_remove_checkpoint(trainer, previous, last):
        callback.set_checkpoint_unfinished_marker(previous)
    for source, target in moves:
        move_into_place(source, target)
    callback.remove_checkpoint_unfinished_marker(targets[0])


def _ready(path: Path) -> Path:
    return path.with_name(path.name + _READY)
