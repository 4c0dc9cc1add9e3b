# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds the checkpoint to resume from where a killed job left no finished ``-last`` file, or several."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from nemo.core.utils.checkpoint_data import read_data_if_whole
from nemo.core.utils.checkpoint_scores import is_last
from nemo.utils import logging
from nemo.utils.model_utils import uninject_model_parallel_rank


def settle_last(folder: Path, finished: Collection[Path], is_unfinished: Callable[[Path], bool]) -> Collection[Path]:
    """The one checkpoint to resume from if the files tell, and otherwise ``finished``. Changes nothing on disk."""
    versioned = [path for path in folder.rglob('*last-v*.ckpt') if is_last(path) and not is_unfinished(path)]
    candidates = [*finished, *versioned]
    if len(candidates) == 1:
        return candidates
    chosen = _latest(candidates) if candidates else _whole_though_marked(folder, is_unfinished)
    if chosen is None:
        return finished
    reason = (
        f"the latest of {len(candidates)} last checkpoints" if candidates else "whole, though marked as unfinished"
    )
    logging.warning(f"{chosen} is {reason}. Resuming from it.")
    return [chosen]


def keep_only_last(callback: Any) -> None:
    """Unmarks a whole checkpoint that is the only one to resume from, before marked ones are removed. For rank 0."""
    if path := _whole_though_marked(Path(callback.dirpath), callback.is_checkpoint_unfinished):
        callback.remove_checkpoint_unfinished_marker(path)


def _whole_though_marked(folder: Path, is_unfinished: Callable[[Path], bool]) -> Path | None:
    paths = [path for path in folder.rglob('*.ckpt') if is_last(path)]
    if not all(map(is_unfinished, paths)):
        return None
    return _latest([path for path in paths if _step(path) is not None])


def _latest(paths: list[Path]) -> Path | None:
    """None unless steps and times agree: after going back to an earlier checkpoint, only the user knows."""
    steps = {path: step for path in paths if (step := _step(path)) is not None}
    if not paths or len(steps) < len(paths):
        return None
    times = {path: path.stat().st_mtime_ns for path in paths}
    latest = max(paths, key=lambda path: (steps[path], times[path]))
    return latest if times[latest] == max(times.values()) and len({path.parent for path in paths}) == 1 else None


def _step(path: Path) -> int | None:
    """None if the file is damaged, is one shard of several, or has an EMA file of another step."""
    if Path(uninject_model_parallel_rank(str(path))) != path:
        return None
    step: int | None = read_data_if_whole(path).get('global_step')
    ema = path.with_name(f'{path.stem}-EMA{path.suffix}')
    return step if not ema.exists() or read_data_if_whole(ema).get('global_step') == step else None
