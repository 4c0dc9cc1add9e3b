# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Keeps a run's ``.nemo`` file at the weights that it should hold. All ranks must call these functions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from lightning.pytorch import Trainer

from nemo.core.utils.agreed_saves import failing_together, from_rank_zero
from nemo.core.utils.checkpoint_data import read_data
from nemo.core.utils.resumed_records import update_records
from nemo.core.utils.whole_checkpoints import writes_plain_files
from nemo.utils import logging
from nemo.utils.app_state import AppState


def export_new_best(callback: Any, trainer: Trainer, filepath: str) -> None:
    """Call when the model is saved as ``filepath``."""
    if _follows_best(callback) and filepath == callback.best_model_path:
        ema = callback._ema_callback(trainer)
        with ema.save_ema_model(trainer) if ema else nullcontext():
            _export(callback, trainer)
        callback.previous_best_path = filepath


def export_earlier_best(callback: Any, trainer: Trainer) -> None:
    """Call as training starts. The job before may have been killed between the best checkpoint and its export."""
    best = callback.best_model_path
    if (
        _follows_best(callback)
        and best not in ('', callback.previous_best_path)
        and writes_plain_files(callback, trainer)
    ):
        averaged = callback._ema_format_filepath(best)
        use_averages = callback._ema_callback(trainer) and os.path.exists(averaged)
        _export(callback, trainer, averaged if use_averages else best)
        callback.previous_best_path = best


def export_finished_run(callback: Any, trainer: Trainer) -> None:
    """Call after a fit that had nothing left to train. The job before may have been killed in its final export."""
    model: Any = trainer.lightning_module
    if not (callback.save_nemo_on_train_end and trainer.ckpt_path and writes_plain_files(callback, trainer)):
        return
    if hasattr(model, 'save_to') and from_rank_zero(trainer, _is_behind(callback, str(trainer.ckpt_path))):
        update_records(callback, trainer)
        _export(callback, trainer, callback.best_model_path if callback.save_best_model else '')


def _follows_best(callback: Any) -> bool:
    return bool(callback.always_save_nemo and callback.save_best_model)


def _is_behind(callback: Any, resumed: str) -> bool:
    try:
        return os.path.getmtime(callback._format_nemo_checkpoint_name()) <= os.path.getmtime(resumed)
    except FileNotFoundError:
        return os.path.exists(resumed)


def _export(callback: Any, trainer: Trainer, checkpoint: str = '') -> None:
    """Saves the checkpoint's weights, or else the model's."""
    model: Any = trainer.lightning_module
    path = callback._format_nemo_checkpoint_name()
    if callback.always_save_nemo:
        AppState().model_restore_path = path
    backup = callback._backup_existing_nemo_ckpt(trainer)
    weights = _holding(model, checkpoint) if checkpoint and trainer.is_global_zero else nullcontext()
    with failing_together(trainer), weights:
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
