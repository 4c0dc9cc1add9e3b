# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Every state in which a kill can leave a job's folder, and a new job on each."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.core.checkpoints.disks import before_each_change
from tests.core.checkpoints.jobs import hooks, run_job

FOLDER = Path('run/checkpoints')


class Started(Exception):
    pass


def start_job(**settings):
    """The Trainer of a new job, as it is about to take its first step."""

    def stop(trainer):
        raise Started(trainer)

    with pytest.raises(Started) as started:
        run_job(callbacks=[hooks(on_train_epoch_start=stop)], **settings)
    return started.value.args[0]


def is_rank_zero():
    return os.environ['RANK'] == '0'


def on_rank_zero(function):
    """Its result, on all ranks."""
    import torch

    if not torch.distributed.is_initialized():
        return function()
    torch.distributed.barrier()
    result = [function() if is_rank_zero() else None]
    torch.distributed.broadcast_object_list(result)
    return result[0]


def states_after_a_kill(**settings):
    """Runs a job, and then puts back each state that its folder was in. Yields the last step that was wholly saved.

    Rank 0 copies the folder before each change, and also as a file that is opened for writing leaves it: empty.
    """
    saved, states = 0, {}

    def note_progress(trainer):
        nonlocal saved
        saved = trainer.global_step

    def record(emptied):
        assert is_rank_zero(), 'another rank changes the folder'
        content = {path.name: path.read_bytes() for path in FOLDER.glob('*')}
        for state in [content, *([content | {Path(emptied).name: b''}] if emptied else [])]:
            # Temporary files have random names, and how far they got makes no difference.
            named = frozenset(item for item in state.items() if not item[0].startswith('.'))
            states[saved, named] = state

    with ExitStack() as stack:
        watch = hooks(
            on_train_start=lambda trainer: stack.enter_context(before_each_change(FOLDER, record)),
            on_train_batch_start=note_progress,
        )
        run_job(callbacks=[watch], **settings)

    def put_back():
        if not states:
            return None
        shutil.rmtree(FOLDER.parent)
        FOLDER.mkdir(parents=True)
        key = next(iter(states))
        for name, content in states.pop(key).items():
            (FOLDER / name).write_bytes(content)
        return key[0]

    while (step := on_rank_zero(put_back)) is not None:
        yield step
