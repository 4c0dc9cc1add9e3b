# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import tempfile
from pathlib import Path

import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.test_late_ranks import fit, layouts
from tests.multirank import run_ranks

pytestmark = pytest.mark.system
# Those of upstream issue 15355, with two workers for four.
LOADER = {'num_workers': 2, 'pin_memory': True, 'persistent_workers': True, 'prefetch_factor': 2, 'batch_size': 2}
LOADER |= {'min_duration': 0.1, 'max_duration': 30, 'channel_selector': 'average'}
TRAINER = {'accumulate_grad_batches': 4, 'val_check_interval': 0.2, 'num_sanity_val_steps': 2, 'gradient_clip_val': 1}
STREAMING = {'att_context_size': [4, 1], 'att_context_style': 'chunked_limited', 'causal_downsampling': True}
MODEL = {
    'encoder': STREAMING | {'conv_context_size': 'causal'},
    'spec_augment': {'_target_': 'nemo.collections.asr.modules.SpectrogramAugmentation', 'time_masks': 2},
}


def train_and_restore(start_method, kind, settings, **config):
    """The utterances trained on and scored, the last checkpoint's steps, and whether the .nemo file has learnt."""
    import torch

    from nemo.utils.exp_manager import exp_manager
    from tests.collections.asr.ranks import launches

    trainer = launches.two_rank_trainer(start_method, **settings)
    saving = {'monitor': 'val_wer', 'always_save_nemo': True, 'save_last': True}
    resuming = {'resume_if_exists': True, 'resume_ignore_no_checkpoint': True, 'seconds_to_sleep': 1}
    exp_manager(trainer, {'explicit_log_dir': 'run', 'checkpoint_callback_params': saving, **resuming})
    model = build(kind, trainer, **config)
    untrained = [weight.clone() for weight in model.parameters()]
    trainer.fit(model)
    trainer.strategy.barrier()

    [archive], [last] = (Path('run/checkpoints').glob(pattern) for pattern in ('*.nemo', '*last.ckpt'))
    restored = type(model).restore_from(archive, map_location='cpu')
    fed = launches.fed_by_rank()
    seen = [sorted({one for own in fed for batch in own[split] for one in batch}) for split in ('train', 'validation')]
    learnt = not all(map(torch.equal, untrained, restored.parameters()))
    return *seen, torch.load(last, weights_only=False)['global_step'], learnt


def each_in_its_own_folder(function, cases):
    """One process for all cases, since its forkserver has to import NeMo."""
    results = {}
    for name, arguments in cases.items():
        os.chdir(tempfile.mkdtemp())
        results[name] = function('forkserver', **arguments)
    return results


def test_pickled_ranks_train_validate_and_save(corpus):
    cases = {}
    for kind in ('ctc', 'rnnt', 'tdt', 'hybrid', 'prompt', 'canary'):
        layout = corpus.lhotse if kind in ('prompt', 'canary') else corpus.plain
        cases[kind] = {'kind': kind, 'settings': {}, 'train_ds': layout(16), 'validation_ds': layout(5)}
    [results] = run_ranks(1, each_in_its_own_folder, train_and_restore, cases, timeout=600)
    assert results == dict.fromkeys(cases, (corpus.ids(16), corpus.ids(5), 2, True))


def test_pickled_ranks_are_fed_as_under_ddp(corpus):
    common = {'kind': 'ctc', 'validation_ds': corpus.tarred([4, 4])}
    cases = {name: common | {'train_ds': data} for name, data in layouts(corpus).items()}
    [fed] = run_ranks(1, each_in_its_own_folder, fit, cases, timeout=600)
    assert fed == {name: run_ranks(2, fit, None, **arguments)[0] for name, arguments in cases.items()}


def reported_run(corpus):
    train = corpus.plain(41, **LOADER, shuffle=True, drop_last=True)
    return {'train_ds': train, 'validation_ds': corpus.plain(5, **LOADER), **MODEL}


@pytest.mark.parametrize('start_method', [None, 'spawn'], ids=['ddp', 'ddp_spawn'])
def test_reported_settings(corpus, start_method):
    config = reported_run(corpus)
    for split in ('train_ds', 'validation_ds'):
        config[split]['multiprocessing_context'] = 'fork'  # a spawned rank's eight workers would each import NeMo
    trained, *rest = run_ranks(1 if start_method else 2, train_and_restore, start_method, 'rnnt', TRAINER, **config)[0]
    assert len(trained) == 40
    assert rest == [corpus.ids(5), 3, True]


def fit_on_a_gpu(config):
    from tests.collections.asr.tiny_models import build_trainer

    trainer = build_trainer(accelerator='gpu', precision='bf16-mixed', max_epochs=4, **TRAINER)
    trainer.fit(build('rnnt', trainer, **config))
    return trainer.global_step, trainer.callback_metrics['val_utterances']


@pytest.mark.gpu
@pytest.mark.parametrize('persistent', [True, False])
def test_reported_settings_on_a_gpu(corpus, monkeypatch, tmp_path, persistent):
    """In this process, whose garbage a worker inherits. Without persistence, workers fork at each validation."""
    import torch

    if not torch.cuda.is_available():
        pytest.skip('needs a GPU')
    monkeypatch.setenv('WORLD_SIZE', '1')
    monkeypatch.chdir(tmp_path)
    config = reported_run(corpus)
    for split in ('train_ds', 'validation_ds'):
        config[split].update(num_workers=4, persistent_workers=persistent)
    assert fit_on_a_gpu(config) == (20, 5)
