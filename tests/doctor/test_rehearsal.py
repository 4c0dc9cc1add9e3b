# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import json

import pytest

from tests.collections.asr.ranks.layouts import Corpus
from tests.doctor.calls import assert_offers, doctor

pytestmark = pytest.mark.integration

SCHEDULE = {'name': 'adamw', 'lr': 1e-3, 'sched': {'name': 'CosineAnnealing'}}
TRAINER = {'devices': 2, 'accelerator': 'gpu', 'strategy': 'ddp', 'precision': 'bf16-mixed', 'max_epochs': 2}
TRAINER |= {'logger': False, 'enable_checkpointing': False, 'sync_batchnorm': True}


@pytest.fixture(scope='module')
def corpus(tmp_path_factory):
    return Corpus(tmp_path_factory.mktemp('corpus'))


def call(folder, data, *overrides):
    model = {'train_ds': data, 'validation_ds': data, 'optim': SCHEDULE}
    recipe = folder / f'{len(list(folder.iterdir()))}.yaml'
    recipe.write_text(json.dumps({'model': model, 'trainer': TRAINER, 'exp_manager': {'exp_dir': f'{folder}/runs'}}))
    return ['config', recipe, '--json', *(f'++{override}' for override in overrides)]


def test_what_would_stop_the_job_at_its_start_is_a_fault(corpus, tmp_path):
    assert_offers('config')
    plain, lhotse = corpus.plain(32), corpus.lhotse(32)
    cases = [
        (lhotse, [], 'model.optim', 'max_steps'),
        (lhotse, ['trainer.max_steps=9', 'trainer.val_check_interval=0.2'], 'trainer', 'val_check_interval'),
        (plain, ['trainer.val_check_interval=5'], 'trainer', 'val_check_interval'),
        (plain, ['trainer.max_epoch=3'], 'trainer', 'max_epoch'),
        (plain, ['trainer.strategy=dpp'], 'trainer', 'dpp'),
        (plain, ['trainer.logger=true'], 'exp_manager', 'contained a logger'),
        (plain, ['exp_manager.max_time_per_rnu=1'], 'exp_manager', 'max_time_per_rnu'),
        (plain, ['exp_manager.checkpoint_callback_params.mode=least'], 'exp_manager', 'least'),
        (plain, ['exp_manager.resume_if_exists=true'], 'exp_manager.resume_if_exists', 'no checkpoint'),
        (plain, ['model.optim.sched.name=Cosine'], 'model.optim', 'Cosine'),
    ]
    answers = doctor(*(call(tmp_path, data, *overrides) for data, overrides, *_ in cases))
    assert [answer.status for answer in answers] == [1] * len(cases), 'a recipe that cannot start has no fault'
    for answer, (*_, where, words) in zip(answers, cases, strict=True):
        assert [(fault['where'], words in fault['cause']) for fault in answer.found()] == [(where, True)]


def test_recipe_that_starts_passes_and_its_run_is_left_alone(corpus, tmp_path):
    (earlier := tmp_path / 'runs/default').mkdir(parents=True)
    (earlier / 'checkpoints').mkdir()
    (earlier / 'checkpoints/a-last.ckpt').touch()
    (earlier / 'cmd-args.log').touch()  # which a job moves away
    before = set(tmp_path.glob('runs/**/*'))
    manager = ['resume_if_exists=true', 'create_wandb_logger=true', 'stall_timeout=60', 'stall_action=abort']
    answers = doctor(
        call(tmp_path, corpus.plain(32), 'trainer.val_check_interval=4', *(f'exp_manager.{one}' for one in manager)),
        call(tmp_path, corpus.lhotse(32), 'trainer.max_steps=9', 'trainer.val_check_interval=1000'),
    )
    assert [answer.json['findings'] for answer in answers] == [[], []]
    assert set(tmp_path.glob('runs/**/*')) == before
