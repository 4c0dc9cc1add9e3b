# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Keeps a run's ``.nemo`` file at the weights that it should hold. All ranks must call these functions."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Trainer

from nemo.core.checkpoints.atomic_save import writes_plain_files
from nemo.core.checkpoints.rank_zero import from_rank_zero, raise_on_all_ranks
from nemo.core.checkpoints.resume import update_top_k
from nemo.core.checkpoints.safe_load import read_data, read_data_or_empty
from nemo.core.checkpoints.scores import saved_scores
from nemo.utils import logging
from nemo.utils.app_state import AppState

if TYPE_CHECKING:
    from nemo.utils.callbacks import NeMoModelCheckpoint

__all__ = ['export_earlier_best', 'export_finished_run', 'export_new_best', 'scored_file']


def export_new_best(callback: 'NeMoModelCheckpoint', trainer: Trainer, filepath: str) -> None:
    """Writes the ``.nemo`` file if ``filepath``, which the model is being saved as, is the best checkpoint."""
    if _follows_best(callback) and filepath == callback.best_model_path:
        ema = callback._ema_callback(trainer)
        with ema.save_ema_model(trainer) if ema and not ema.validate_original_weights else nullcontext():
            _export(callback, trainer)
        callback.previous_best_path = filepath


def export_earlier_best(callback: 'NeMoModelCheckpoint', trainer: Trainer) -> None:
    """Exports the best checkpoint as training starts: the job before may have been killed between the two."""
    best = callback.best_model_path
    if (
        _follows_best(callback)
        and best not in ('', callback.previous_best_path)
        and writes_plain_files(callback, trainer)
    ):
        if not from_rank_zero(trainer, _has_outlived_the_best(callback, trainer)):
            _export(callback, trainer, scored_file(callback, trainer))
        callback.previous_best_path = best


def export_finished_run(callback: 'NeMoModelCheckpoint', trainer: Trainer) -> None:
    """Exports after a fit that had nothing left to train: the job before may have been killed in its final export."""
    model: Any = trainer.lightning_module
    if not (callback.save_nemo_on_train_end and trainer.ckpt_path and writes_plain_files(callback, trainer)):
        return
    if hasattr(model, 'save_to') and from_rank_zero(trainer, _is_behind(callback, str(trainer.ckpt_path))):
        update_top_k(callback, trainer)
        if not callback.save_best_model:
            _export(callback, trainer)
        elif not from_rank_zero(trainer, _has_outlived_the_best(callback, trainer)):
            _export(callback, trainer, scored_file(callback, trainer))


def scored_file(callback: 'NeMoModelCheckpoint', trainer: Trainer) -> str:
    """The best checkpoint or, if it was EMA's averages that were validated, the file with those."""
    best, ema = callback.best_model_path, callback._ema_callback(trainer)
    if ema is None or ema.validate_original_weights:
        return str(best)
    averaged = callback._ema_format_filepath(best)
    return str(from_rank_zero(trainer, averaged if os.path.isfile(averaged) else best))


def _has_outlived_the_best(callback: 'NeMoModelCheckpoint', trainer: Trainer) -> bool:
    """If the best checkpoint has been deleted, the ``.nemo`` file may be the only copy of its weights."""
    if not trainer.ckpt_path or not os.path.exists(callback._format_nemo_checkpoint_name()):
        return False
    sign = 1 if callback.mode == 'min' else -1
    listed = saved_scores(callback, read_data_or_empty(trainer.ckpt_path)).values()
    left = min((sign * float(score) for score in callback.best_k_models.values()), default=math.inf)
    return any(sign * float(score) < left for score in listed)


def _follows_best(callback: 'NeMoModelCheckpoint') -> bool:
    return bool(callback.always_save_nemo and callback.save_best_model)


def _is_behind(callback: 'NeMoModelCheckpoint', resumed: str) -> bool:
    try:
        return os.path.getmtime(callback._format_nemo_checkpoint_name()) <= os.path.getmtime(resumed)
    except FileNotFoundError:
        return os.path.exists(resumed)


def _export(callback: 'NeMoModelCheckpoint', trainer: Trainer, checkpoint: str = '') -> None:
    """Saves the checkpoint's weights, or else the model's."""
    model: Any = trainer.lightning_module
    path = callback._format_nemo_checkpoint_name()
    if callback.always_save_nemo:
        AppState().model_restore_path = path
    backup = callback._backup_existing_nemo_ckpt(trainer)
    weights = _holding(model, checkpoint) if checkpoint and trainer.is_global_zero else nullcontext()
    with raise_on_all_ranks(trainer), weights:
        model.save_to(save_path=path)
        if backup is not None and trainer.is_global_zero:
            callback._fs.rm(backup)
    logging.info(f"Saved {path} with the weights of {checkpoint or f'step {trainer.global_step}'}.")


@contextmanager
def _holding(model: torch.nn.Module, checkpoint: str) -> Iterator[None]:
    own = {name: tensor.to('cpu', copy=True) for name, tensor in _tensors(model.state_dict()).items()}
    saved = _tensors(read_data(checkpoint)['state_dict'])
    if unknown := [name for name in saved if name not in own or own[name].shape != saved[name].shape]:
        raise ValueError(
            f"The best checkpoint, {checkpoint}, doesn't fit this model in {unknown[0]}. Move it out of the folder, "
            "or turn always_save_nemo off."
        )
    try:
        model.load_state_dict(saved, strict=False)  # a model may leave frozen weights out of its checkpoints
        yield
    finally:
        model.load_state_dict(own, strict=False)


def _tensors(state: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}
