# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Training jobs under exp_manager, as a scheduler would start them again and again. They run inside run_ranks."""

import contextlib
import io
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.multirank.devices import trainer_hardware


class Stopped(Exception):
    """Ends a job between two saves."""


@dataclass
class Job:
    first_step: int | None = None
    last_step: int | None = None
    validations: list = field(default_factory=list)  # the step and the number of batches of each
    top_k: dict = field(default_factory=dict)


def hooks(**functions):
    """A callback with these hooks, each of which gets the Trainer."""
    from lightning.pytorch import Callback

    def method(function):
        return lambda self, trainer, *_, **__: function(trainer)

    return type('Hooks', (Callback,), {name: method(function) for name, function in functions.items()})()


def managed_trainer(folder, saving=None, manager=None, **settings):
    import lightning.pytorch as pl

    from nemo.utils.exp_manager import exp_manager

    silent = dict.fromkeys(['logger', 'enable_checkpointing', 'enable_progress_bar', 'enable_model_summary'], False)
    defaults = {'max_epochs': 3, 'num_sanity_val_steps': 0, 'use_distributed_sampler': False}
    trainer = pl.Trainer(**trainer_hardware() | silent | defaults | settings)
    config = {
        'explicit_log_dir': str(folder),
        'create_tensorboard_logger': False,
        'resume_if_exists': True,
        'resume_ignore_no_checkpoint': True,
        'seconds_to_sleep': 0,
        'checkpoint_callback_params': {'monitor': 'score', **(saving or {})},
    }
    exp_manager(trainer, config | (manager or {}))
    return trainer


def run_job(folder='run', scores=None, batches=2, stop_at=None, callbacks=(), build=None, **settings):
    """Trains, resuming if it can, to the end or until `stop_at` steps are taken and saved.

    Args:
        build: Makes the model from the Trainer. The default is a Counter with these `scores` and `batches`.
        settings: For the Trainer, but `saving` is for the checkpoint callback and `manager` for exp_manager.
    """
    from tests.core.checkpoints.counter import Counter

    job = Job()

    def stop(trainer):
        if trainer.global_step == stop_at:
            raise Stopped

    def count_batch(trainer):
        job.validations[-1][1] += 1

    def note_end(trainer):
        job.last_step = trainer.global_step
        job.top_k = {Path(path).name: float(one) for path, one in trainer.checkpoint_callback.best_k_models.items()}

    watcher = hooks(
        on_train_start=lambda trainer: setattr(job, 'first_step', trainer.global_step),
        on_train_batch_start=stop,
        on_validation_start=lambda trainer: job.validations.append([trainer.global_step, 0]),
        on_validation_batch_end=count_batch,
        on_train_end=note_end,
    )
    trainer = managed_trainer(folder, callbacks=[watcher, *callbacks], **settings)
    with contextlib.suppress(Stopped):
        trainer.fit(build(trainer) if build else Counter({'scores': scores or {}, 'batches': batches}))
    return job


def files(folder='run'):
    return sorted(path.name for path in Path(folder, 'checkpoints').iterdir())


def step_in_nemo(path='run/checkpoints/default.nemo'):
    import torch

    with tarfile.open(path) as archive:
        return torch.load(io.BytesIO(archive.extractfile('./model_weights.ckpt').read()))['steps'].item()
