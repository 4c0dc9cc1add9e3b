# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Has rank 0 decide what is saved and what is resumed.

A save is a series of collectives, so all ranks must take the same branches. Their metrics can differ, and so can what
they see of the disk: a rank may be late, or on a node whose view is cached. All ranks must call these functions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector
from lightning.pytorch.utilities import move_data_to_device

from nemo.utils import logging

__all__ = ['broadcast_top_k', 'from_rank_zero', 'raise_on_all_ranks', 'resume_from']


_Value = TypeVar('_Value')

_RECORDS = (
    'best_k_models',
    'best_model_path',
    'best_model_score',
    'kth_best_model_path',
    'kth_value',
    'last_model_path',
    '_last_global_step_saved',
)


def from_rank_zero(trainer: Trainer, value: _Value) -> _Value:
    """Broadcasts rank 0's value. The others get its tensors on the CPU, or they would all open rank 0's GPU."""
    if trainer.world_size == 1:
        return value
    shared: _Value = trainer.strategy.broadcast(move_data_to_device(value, 'cpu') if trainer.is_global_zero else None)  # type: ignore[assignment]
    return value if trainer.is_global_zero else shared


def broadcast_top_k(callback: ModelCheckpoint, trainer: Trainer) -> None:
    """Broadcasts rank 0's list of saved checkpoints. Each rank has checked its own against the disk that it sees."""
    vars(callback).update(from_rank_zero(trainer, {name: getattr(callback, name) for name in _RECORDS}))


@contextmanager
def raise_on_all_ranks(trainer: Trainer) -> Iterator[None]:
    """If rank 0 fails in the block, the others raise too, where they would have waited for it."""
    try:
        yield
    except Exception as error:
        if trainer.is_global_zero:
            from_rank_zero(trainer, f'{type(error).__name__}: {error}')
        raise
    if failure := from_rank_zero(trainer, ''):
        raise RuntimeError(f"Rank 0 failed to save. {failure}")


def resume_from(trainer: Trainer, path: str | Path | None) -> None:
    """Makes this rank load rank 0's checkpoint. Lightning has already read ``ckpt_path`` when callbacks are set up."""
    if path != trainer.ckpt_path and type(trainer._checkpoint_connector) in (_CheckpointConnector, _Redirected):
        logging.warning(
            f"Rank {trainer.global_rank} found {trainer.ckpt_path} to resume from. It follows rank 0: {path}"
        )
        trainer._checkpoint_connector = _Redirected(trainer)
    trainer.ckpt_path = path


class _Redirected(_CheckpointConnector):
    """Restores from the Trainer's present ``ckpt_path`` the first time, in place of the one that was read earlier."""

    _pending = True

    def _restore_modules_and_callbacks(self, checkpoint_path: Any = None) -> None:
        path, self._pending = self._ckpt_path if self._pending else checkpoint_path, False
        super()._restore_modules_and_callbacks(path)
