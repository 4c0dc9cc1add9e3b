# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import multiprocessing

import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.runs import run_trainer, trained_on, utterances
from tests.collections.asr.tiny_models import build_trainer
from tests.multirank import RankFailed, run_ranks

pytestmark = pytest.mark.integration
SETTINGS = {'persistent_workers': True, 'prefetch_factor': 5, 'multiprocessing_context': 'forkserver', 'timeout': 30}


def settings_of_loaders(cases):
    found = {}
    for name, (kind, data) in cases.items():
        model = build(kind, build_trainer(limit_train_batches=1), train_ds=data, validation_ds=data)
        for split, loader in (('train', model.train_dataloader()), ('validation', model.val_dataloader())):
            context = loader.multiprocessing_context
            own = {key: getattr(loader, key) for key in SETTINGS}
            found[name, split] = own | {'multiprocessing_context': context and context.get_start_method()}
    return found


def test_settings_reach_every_kind_of_loader(corpus):
    shared = {'seed': 0, 'shard_seed': 0, 'shuffle': False, 'use_lhotse': True}
    cases = {kind: (kind, corpus.plain(4)) for kind in ('ctc', 'rnnt', 'hybrid', 'transformer', 'label', 'ssl')}
    cases |= {kind: (kind, corpus.lhotse(4)) for kind in ('prompt', 'hybrid_prompt', 'canary')}
    cases |= {
        'frame': ('frame', corpus.frames(4)),
        'sortformer': ('sortformer', corpus.speakers(4)),
        'tarred': ('ctc', corpus.tarred([4])),
        'lhotse-tarred': ('ctc', corpus.tarred([4], use_lhotse=True)),
        'multi-config': ('ctc', {'multi_config': True, 'first': corpus.lhotse(4), **shared}),
    }
    cases = {name: (kind, data | SETTINGS | {'num_workers': 1}) for name, (kind, data) in cases.items()}
    [found] = run_ranks(1, settings_of_loaders, cases)
    assert found == dict.fromkeys(found, SETTINGS), 'settings were ignored'


def first_batch(data):
    return sorted(utterances(next(iter(build('ctc', train_ds=data).train_dataloader()))))


@pytest.mark.parametrize('use_lhotse', [False, True])
def test_settings_do_no_harm_without_workers(corpus, capsys, use_lhotse):
    assert run_ranks(1, first_batch, corpus.plain(4, use_lhotse=use_lhotse, **SETTINGS)) == [corpus.ids(4)]
    assert 'these have no effect: persistent_workers' in capsys.readouterr().out


@pytest.mark.parametrize(
    ('key', 'value'),
    [('persistent_workers', 'no'), ('prefetch_factor', 0), ('multiprocessing_context', 'thread'), ('timeout', '1m')],
)
def test_bad_value_is_named(corpus, key, value):
    with pytest.raises(RankFailed, match=f'{key}={value!r}. Set it to'):
        run_ranks(1, first_batch, corpus.plain(4, num_workers=1, **{key: value}))


@pytest.mark.parametrize('persistent', [None, False])
def test_tarred_lhotse_workers_persist_unless_told_not_to(corpus, capsys, persistent):
    data = corpus.tarred([4], use_lhotse=True, num_workers=1, persistent_workers=persistent)
    [found] = run_ranks(1, settings_of_loaders, {'set': ('ctc', data)})
    assert found['set', 'train']['persistent_workers'] == (persistent is None)
    assert ('starts again in every epoch' in capsys.readouterr().out) == (persistent is False)


def fit_and_count_workers(data):
    from lightning.pytorch.callbacks import LambdaCallback

    workers = set()

    def look(*_):
        workers.update(process.pid for process in multiprocessing.active_children())

    callbacks = [LambdaCallback(on_train_batch_start=look, on_validation_batch_start=look)]
    return run_trainer('ctc', 'fit', {'max_epochs': 2}, callbacks, train_ds=data, validation_ds=data), len(workers)


@pytest.mark.parametrize('layout', ['plain', 'tarred', 'lhotse'])
def test_persistent_workers_start_once_and_reshuffle(corpus, layout):
    data = corpus.tarred([2] * 16) if layout == 'tarred' else getattr(corpus, layout)(32)
    data |= {'shuffle': True, 'num_workers': 1, 'persistent_workers': True}
    runs, workers = zip(*run_ranks(2, fit_and_count_workers, data), strict=True)
    assert workers == (2, 2), 'settings were ignored'
    assert sorted(trained_on(runs, 0)) == sorted(trained_on(runs, 1)) == corpus.ids(32)
    assert trained_on(runs, 0) != trained_on(runs, 1)
