# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Resumes from the ``hpc_ckpt_<n>.ckpt`` that Lightning writes into the log folder on SLURM's requeue signal."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from nemo.core.checkpoints.safe_load import read_data_or_empty
from nemo.utils import logging
from nemo.utils.get_rank import is_global_rank_zero

__all__ = ['choose_requeue_checkpoint', 'is_requeue_checkpoint', 'remove_resumed_requeue_checkpoint']


class _Saved(NamedTuple):
    progress: tuple[int, int]  # optimizer steps, then batches
    time: int
    has_averages: bool
    path: Path


def is_requeue_checkpoint(path: str | os.PathLike[str]) -> bool:
    """Whether the file has the name that Lightning gives such a checkpoint."""
    return re.fullmatch(r'hpc_ckpt_\d+\.ckpt', os.path.basename(path)) is not None


def choose_requeue_checkpoint(log_dir: str | Path, last_checkpoints: Collection[str | Path]) -> Path | None:
    """The requeue checkpoint that is newer than the ``-last`` one, if any. Rank 0 removes those that are outdated.

    The caller must leave the chosen file in place, for ranks that look later and for a job that dies before it saves.
    """
    paths = sorted(filter(is_requeue_checkpoint, Path(log_dir).glob('hpc_ckpt_*')))
    if not paths or len(last_checkpoints) > 1:
        return None
    last = None
    for path in last_checkpoints:
        if (last := _read(Path(path))) is None:
            logging.warning(f"Not resuming from {paths[-1]}: it can't be compared with {path}.")
            return None
    found = {path: _read(path) for path in paths}
    newer = []
    for path, saved in found.items():
        if saved is None:
            logging.warning(f"Not resuming from {path}: it is not a whole checkpoint file.")
        elif last is None or saved.progress > last.progress:
            if objection := _objection(saved, last):
                logging.warning(f"Not resuming from {path}: {objection}.")
            else:
                newer.append(saved)
    # Of two with the same batches, the later may be of a job that had the signal before its loops had started.
    chosen = max(newer, key=lambda saved: (saved.progress, -saved.time), default=None)
    if (newest := chosen or last) and is_global_rank_zero():
        for saved in filter(None, found.values()):
            if saved != newest and saved.progress <= newest.progress:
                _remove(saved.path, newest.path)
    return chosen.path if chosen else None


def remove_resumed_requeue_checkpoint(resumed: str | Path | None, log_dir: str, successor: str) -> None:
    """Removes the requeue checkpoint that the job resumed from, as a ``-last`` one would be. Only rank 0 calls it."""
    if resumed and is_requeue_checkpoint(resumed) and Path(resumed).parent.resolve() == Path(log_dir).resolve():
        _remove(Path(resumed), Path(successor))


def _objection(saved: _Saved, last: _Saved | None) -> str | None:
    if saved.has_averages:
        # Nor can it be made from this one: in a validation, the averages and the weights have changed places.
        return "it is of a run with EMA, and has no -EMA file"
    if last is not None and saved.time < last.time:
        return f"it has more steps than {last.path}, but is older, as after going back to an earlier checkpoint"
    return None


def _read(path: Path) -> _Saved | None:
    try:
        time = path.stat().st_mtime_ns
        checkpoint: dict[str, Any] = read_data_or_empty(path)
        batches = checkpoint['loops']['fit_loop']['epoch_loop.batch_progress']['total']['processed']
        has_averages = any('ema' in state for state in checkpoint['optimizer_states'] if isinstance(state, dict))
        return _Saved((checkpoint['global_step'], batches), time, has_averages, path)
    except (OSError, KeyError):  # rank 0 may just have moved it
        return None


def _remove(path: Path, successor: Path) -> None:
    if path.exists():
        logging.info(f"Removing {path}, as {successor} has all of its steps.")
        path.unlink(missing_ok=True)
