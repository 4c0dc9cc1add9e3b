# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""One Trainer run of a model, and what it left behind."""

import json
import os
import tempfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from tests.collections.asr.tiny_models import build_trainer
from tests.collections.other_models.models import build


@dataclass
class Run:
    error: str = ''
    steps: int = 0
    weights: int = 0  # a checksum of the parameters
    metrics: dict = field(default_factory=dict)
    report: list = field(default_factory=list)  # the lines of bad_samples.jsonl


def trainer_for(kind, **settings):
    settings.setdefault('use_distributed_sampler', not kind.endswith('lhotse'))
    strategy = 'ddp_find_unused_parameters_true' if int(os.environ['WORLD_SIZE']) > 1 else 'auto'
    return build_trainer(strategy=strategy, **settings)


def checksum(tensors):
    return zlib.crc32(b''.join(tensor.detach().cpu().numpy().tobytes() for tensor in tensors))


def run(kind, train=None, validation=None, folder=None, subclass=None, resume_from=None, **settings):
    """Fits if there is a training set, and otherwise validates. Ranks with the same folder share a report."""
    import lightning.pytorch as pl

    pl.seed_everything(0)
    found, folder = Run(), Path(folder or tempfile.mkdtemp(dir='.'))
    trainer = trainer_for(kind, default_root_dir=folder, limit_val_batches=1.0 if validation else 0, **settings)
    sets = {key: data for key, data in {'train_ds': train, 'validation_ds': validation}.items() if data}
    try:
        model = build(kind, trainer, subclass, **sets)
        trainer.fit(model, ckpt_path=resume_from) if train else trainer.validate(model, verbose=False)
        found.weights = checksum(model.parameters())
    except Exception as error:
        if trainer.world_size > 1:
            raise
        found.error = f'{type(error).__name__}: {error}'
    trainer.strategy.barrier()
    if (report := folder / 'bad_samples.jsonl').exists():
        found.report = [json.loads(line) for line in report.read_text().splitlines()]
    found.metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
    found.steps = trainer.fit_loop.epoch_loop.batch_progress.total.completed
    return found


def run_each(jobs, **settings):
    """A rank imports a collection once for all of its jobs, each of which is the first arguments of `run`."""
    return [run(*job, **settings) for job in jobs]
