# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Resumes from the folder that a killed job left.

The folder may have no finished ``-last`` checkpoint, or several. The top-k list in that checkpoint may be out of date
too: a save writes the top-k checkpoint, removes the worst, and only then writes the ``-last`` one. After a kill in
between, the list would miss the best checkpoint, and a worse one would take its place.
"""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning.pytorch import Trainer

from nemo.core.checkpoints.atomic_save import writes_plain_files
from nemo.core.checkpoints.rank_zero import from_rank_zero
from nemo.core.checkpoints.requeue import is_requeue_checkpoint
from nemo.core.checkpoints.safe_load import read_data_or_empty
from nemo.core.checkpoints.scores import is_last, own_score, saved_scores
from nemo.utils import logging
from nemo.utils.model_utils import uninject_model_parallel_rank

if TYPE_CHECKING:
    from nemo.utils.callbacks import NeMoModelCheckpoint

__all__ = ['choose_last_checkpoint', 'unmark_only_checkpoint', 'update_top_k']


def choose_last_checkpoint(
    folder: Path, finished: Collection[Path], is_unfinished: Callable[[Path], bool]
) -> Collection[Path]:
    """Returns the one checkpoint to resume from if the files tell, and otherwise ``finished``. Only reads."""
    versioned = [path for path in folder.rglob('*last-v*.ckpt') if is_last(path) and not is_unfinished(path)]
    candidates = [*finished, *versioned]
    if len(candidates) == 1:
        return candidates
    chosen = _latest(candidates) if candidates else _complete_though_marked(folder, is_unfinished)
    if chosen is None:
        return finished
    reason = (
        f"the latest of {len(candidates)} last checkpoints" if candidates else "whole, though marked as unfinished"
    )
    logging.warning(f"{chosen} is {reason}. Resuming from it.")
    return [chosen]


def unmark_only_checkpoint(callback: 'NeMoModelCheckpoint') -> None:
    """Unmarks a complete checkpoint that is the only one to resume from, before rank 0 removes marked ones."""
    if path := _complete_though_marked(Path(callback.dirpath), callback.is_checkpoint_unfinished):
        callback.remove_checkpoint_unfinished_marker(path)


def _complete_though_marked(folder: Path, is_unfinished: Callable[[Path], bool]) -> Path | None:
    paths = [path for path in folder.rglob('*.ckpt') if is_last(path)]
    if not all(map(is_unfinished, paths)):
        return None
    return _latest([path for path in paths if _step(path) is not None])


def _latest(paths: list[Path]) -> Path | None:
    """The latest checkpoint, if steps and times agree. After going back to an earlier one, only the user knows."""
    steps = {path: step for path in paths if (step := _step(path)) is not None}
    if not paths or len(steps) < len(paths):
        return None
    times = {path: path.stat().st_mtime_ns for path in paths}
    latest = max(paths, key=lambda path: (steps[path], times[path]))
    return latest if times[latest] == max(times.values()) and len({path.parent for path in paths}) == 1 else None


def _step(path: Path) -> int | None:
    """The global step. None if the file is damaged, is one shard of several, or has an EMA file of another step."""
    if Path(uninject_model_parallel_rank(str(path))) != path:
        return None
    step: int | None = read_data_or_empty(path).get('global_step')
    ema = path.with_name(f'{path.stem}-EMA{path.suffix}')
    return step if not ema.exists() or read_data_or_empty(ema).get('global_step') == step else None


def update_top_k(callback: 'NeMoModelCheckpoint', trainer: Trainer) -> None:
    """Checks rank 0's top-k list against the folder, and removes the surplus. A collective: all ranks must call."""
    if not trainer.ckpt_path or not writes_plain_files(callback, trainer):
        return
    surplus = _update(callback, trainer, Path(trainer.ckpt_path)) if trainer.is_global_zero else []
    for path in from_rank_zero(trainer, surplus):
        callback._remove_checkpoint(trainer, path)


def _update(callback: 'NeMoModelCheckpoint', trainer: Trainer, resumed: Path) -> list[str]:
    folder, step = Path(callback.dirpath), trainer.global_step
    resumed = resumed.parent.resolve() / resumed.name
    if is_requeue_checkpoint(resumed) and resumed.parent == Path(trainer.default_root_dir).resolve():
        callback.last_model_path = _outdated_last(callback)
    elif is_last(resumed) and folder in resumed.parents:
        callback.last_model_path = str(resumed)  # the folder may have moved, or been named through a link
        if callback._every_n_train_steps and step % callback._every_n_train_steps == 0:
            callback._last_global_step_saved = step
    else:
        return []

    listed, scores = saved_scores(callback, read_data_or_empty(resumed)), dict(callback.best_k_models)
    room, last_name = max(callback.save_top_k, len(scores)), os.path.basename(callback.last_model_path)
    for path in sorted(map(str, folder.rglob(f'*{callback.FILE_EXTENSION}'))):
        if is_last(path) or callback._is_ema_filepath(path) or callback.is_checkpoint_unfinished(path):
            continue
        checkpoint = read_data_or_empty(path)
        score = own_score(callback, path, checkpoint)
        if score is not None and _is_of_this_run(callback, Path(path), checkpoint, last_name, listed):
            scores[path] = score
            if checkpoint['global_step'] == step:
                callback._last_global_step_saved = step  # or validating again would save a twin

    ranked = sorted(scores, key=lambda path: float(scores[path]), reverse=callback.mode == 'max')
    surplus = ranked[room:] if callback.save_top_k > 0 else []
    if scores:
        callback.best_k_models = {path: score for path, score in scores.items() if path not in surplus}
        callback._remove_invalid_entries_from_topk()  # which also finds the best and the worst
    return surplus


def _outdated_last(callback: 'NeMoModelCheckpoint') -> str:
    """The ``-last`` file that the next one replaces. A requeue checkpoint may name one that was never finished."""
    paths = [str(path) for path in Path(callback.dirpath).rglob(f'*{callback.FILE_EXTENSION}') if is_last(path)]
    if len(paths) == 1:
        return paths[0]
    return str(callback.last_model_path) if callback.last_model_path in paths else ''


def _is_of_this_run(
    callback: 'NeMoModelCheckpoint', path: Path, checkpoint: Any, resumed: str, listed: dict[str, Any]
) -> bool:
    """Whatever joins the top k is deleted in time. A copy in a subfolder must not be, nor another run's file."""
    state = checkpoint['callbacks'][callback.state_key]
    places = {os.path.relpath(saved, state['dirpath']) for saved in state['best_k_models']}
    follows_resumed = os.path.basename(state['last_model_path']) == resumed
    return os.path.relpath(path, callback.dirpath) in places and (path.name in listed or follows_resumed)
