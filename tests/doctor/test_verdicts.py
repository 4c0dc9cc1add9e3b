# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Draws recipes and data, with and without planted faults, and holds the doctor to a real short run of each."""

import json
import os
import random
from pathlib import Path

import pytest

from tests.collections.asr.bad_data.clips import LOADERS, clip, data_set, good_clips
from tests.collections.asr.bad_data.runs import faulty_rows
from tests.collections.asr.ranks.models import build
from tests.doctor.calls import doctor
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

DRAWS = int(os.environ.get('DOCTOR_DRAWS', 8))
# Each stops some jobs, or none.
SETTINGS = [
    'trainer.max_steps=-1',
    'trainer.val_check_interval=0.5',
    'trainer.val_check_interval=2',
    'trainer.val_check_interval=500',
    'trainer.limit_val_batches=0.01',
    'trainer.limit_val_batches=2',
    'trainer.max_epoch=1',
    'trainer.enable_checkpointing=true',
    'exp_manager.max_time_per_rnu=00:01:00:00',
    'exp_manager.max_time_per_run=00:01:00:00',
    'exp_manager.max_time_per_run=soon',
    'exp_manager.resume_if_exists=true',
    'model.optim.name=adamww',
    'model.optim.sched.warmup_steps=2',
    'model.optim.sched.warm_up=2',
    'model.train_ds.shuffle_n=16',
    'model.train_ds.num_worker=2',
    'model.train_ds.on_bad_sample=error',
    'model.validation_ds.on_bad_sample=skip',
]


def draw_recipe(seed, folder):
    draw = random.Random(seed)
    odd = {name: row for name, (row, _) in faulty_rows(folder).items() if name != 'endless'}
    odd['unlabelled'] = {key: value for key, value in clip(folder / 'bare.wav', 1).items() if key != 'text'}
    odd['open'] = clip(folder / 'open.wav', 2) | {'offset': 1, 'duration': None}
    rows, names = good_clips(folder, 16), draw.sample(sorted(odd), 4)
    train = rows + [odd[name] for name in names[: draw.choice([0, 1, 3])]]
    validation = rows[:4] + [odd[name] for name in names[3:] if draw.random() < 0.3]
    loaders = LOADERS[seed % len(LOADERS)], draw.choice(['plain', 'lhotse'])
    model = {
        'train_ds': data_set(loaders[0], folder, train),
        'validation_ds': data_set(loaders[1], folder, validation),
    }
    model['optim'] = {'name': 'adamw', 'lr': 1e-3, 'sched': {'name': 'CosineAnnealing'}}
    trainer = {'accelerator': 'cpu', 'devices': 1, 'max_epochs': 1, 'max_steps': 50, 'enable_progress_bar': False}
    trainer |= {'logger': False, 'enable_checkpointing': False}
    manager = {'explicit_log_dir': str(folder / 'run'), 'create_tensorboard_logger': False, 'create_watchdog': False}
    (folder / 'recipe.yaml').write_text(json.dumps({'model': model, 'trainer': trainer, 'exp_manager': manager}))
    return folder / 'recipe.yaml', draw.sample(SETTINGS, draw.choice([0, 1, 1, 2]))


def real_run(path, overrides):
    """The error that ended it, if any."""
    from lightning.pytorch import Trainer
    from omegaconf import OmegaConf

    from nemo.utils.exp_manager import exp_manager

    recipe = OmegaConf.merge(OmegaConf.load(path), OmegaConf.from_dotlist(overrides))
    try:
        trainer = Trainer(**recipe.trainer)
        exp_manager(trainer, recipe.exp_manager)
        trainer.fit(build('ctc', trainer, **recipe.model))
    except Exception as error:
        return f'{type(error).__name__}: {error}'
    return None


@pytest.mark.parametrize('seed', range(DRAWS))
def test_doctor_agrees_with_the_job(seed, tmp_path):
    path, overrides = draw_recipe(seed, tmp_path)
    arguments = path, *(f'++{override}' for override in overrides), '--json'
    config, data = doctor(['config', *arguments], ['data', *arguments, '--decode', '--jobs', 1])
    (error,) = run_ranks(1, real_run, path, overrides, patience=30)

    stops = config.found() + [fault for fault in data.found() if fault['action'] == 'stops']
    assert bool(stops) == bool(error), (overrides, stops, error)
    if not error:
        report = tmp_path / 'run/bad_samples.jsonl'
        met = map(json.loads, report.read_text().splitlines() if report.exists() else [])
        listed = (finding for finding in data.json['findings'] if 'action' in finding)
        assert {(Path(one['file']), one['line'], one['action']) for one in listed} == {
            (Path(one['manifest']), one['line'], one['action']) for one in met
        }, overrides
