# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Brings the checkpoint callback's records, as a ``-last`` file has them, up to date with the folder.

A save writes the top-k checkpoint, removes the worst, and only then writes the ``-last`` one. After a kill in between,
the records would miss the best checkpoint, and a worse one would take its place.
"""

import os
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from nemo.core.utils.agreed_saves import from_rank_zero
from nemo.core.utils.checkpoint_data import read_data_if_whole
from nemo.core.utils.checkpoint_scores import is_last, own_score, saved_scores
from nemo.core.utils.whole_checkpoints import writes_plain_files


def update_records(callback: Any, trainer: Trainer) -> None:
    """Updates rank 0's records. All ranks must call."""
    if not trainer.ckpt_path or not writes_plain_files(callback, trainer):
        return
    surplus = _update(callback, trainer, Path(trainer.ckpt_path)) if trainer.is_global_zero else []
    for path in from_rank_zero(trainer, surplus):
        callback._remove_checkpoint(trainer, path)


def _update(callback: Any, trainer: Trainer, resumed: Path) -> list[str]:
    folder, step = Path(callback.dirpath), trainer.global_step
    resumed = resumed.parent.resolve() / resumed.name
    if not is_last(resumed) or folder not in resumed.parents:
        return []
    callback.last_model_path = str(resumed)  # the folder may have moved, or been named through a link
    if callback._every_n_train_steps and step % callback._every_n_train_steps == 0:
        callback._last_global_step_saved = step

    listed, scores = saved_scores(callback, read_data_if_whole(resumed)), dict(callback.best_k_models)
    room = max(callback.save_top_k, len(scores))
    for path in sorted(map(str, folder.rglob(f'*{callback.FILE_EXTENSION}'))):
        if is_last(path) or callback._is_ema_filepath(path) or callback.is_checkpoint_unfinished(path):
            continue
        checkpoint = read_data_if_whole(path)
        score = own_score(callback, path, checkpoint)
        if score is not None and _is_of_this_run(callback, Path(path), checkpoint, resumed.name, listed):
            scores[path] = score
            if checkpoint['global_step'] == step:
                callback._last_global_step_saved = step  # or validating again would save a twin

    ranked = sorted(scores, key=lambda path: float(scores[path]), reverse=callback.mode == 'max')
    surplus = ranked[room:] if callback.save_top_k > 0 else []
    if scores:
        callback.best_k_models = {path: score for path, score in scores.items() if path not in surplus}
        callback._remove_invalid_entries_from_topk()  # which also finds the best and the worst
    return surplus


def _is_of_this_run(callback: Any, path: Path, checkpoint: Any, resumed: str, listed: dict[str, Any]) -> bool:
    """Whatever joins the top k is deleted in time. A copy in a subfolder must not be, nor another run's file."""
    state = checkpoint['callbacks'][callback.state_key]
    places = {os.path.relpath(saved, state['dirpath']) for saved in state['best_k_models']}
    follows_resumed = os.path.basename(state['last_model_path']) == resumed
    return os.path.relpath(path, callback.dirpath) in places and (path.name in listed or follows_resumed)
