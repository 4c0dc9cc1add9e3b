# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import math
import os
import re
from pathlib import Path

import pytest

from tests.collections.asr.bad_data.clips import (
    LOADERS,
    SAMPLE_RATE,
    clip,
    data_set,
    good_clips,
    lengths_read,
    milliseconds,
    noise,
    outcomes,
)
from tests.collections.asr.bad_data.runs import faulty_rows, missing_rows, run, run_each
from tests.collections.asr.ranks.models import build
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
every_loader = pytest.mark.parametrize('loader', LOADERS)


@every_loader
def test_skip_trains_on_the_rest_and_names_each_fault_once(tmp_path, loader):
    good, faults = good_clips(tmp_path, 6), faulty_rows(tmp_path)
    if 'lhotse' not in loader:
        faults['null'] = clip(tmp_path / 'null.wav', 1, text=None), 'not text: None'
    rows = [*good[:3], *(row for row, _ in faults.values()), *good[3:]]
    workers = 1 if loader == 'lhotse-tarred' else 2  # each of its workers reads everything
    data = data_set(loader, tmp_path, rows, shards=2, on_bad_sample='skip', num_workers=workers)
    [found] = run_ranks(1, run, data)
    assert not found.error, f'the run ended: {found.error}'
    assert sorted(set(found.lengths)) == milliseconds(good) and all(map(math.isfinite, found.weights))
    assert found.named() == sorted(faults) and found.named('used') == []
    assert found.metrics['train_skipped'] == len(faults)
    for entry in found.report:
        name = Path(entry['audio_filepath']).stem
        assert re.search(faults[name][1], entry['cause']), entry
        assert f'{name}.' in Path(entry['manifest']).read_text().splitlines()[entry['line'] - 1]


@every_loader
def test_error_names_manifest_line_file_cause_and_key(tmp_path, loader):
    good, faults = good_clips(tmp_path, 2), faulty_rows(tmp_path)
    del faults['endless']  # stock would decode it
    sets = [data_set(loader, tmp_path, [*good, row], on_bad_sample='error') for row, _ in faults.values()]
    for name, error in zip(faults, run_ranks(1, outcomes, lengths_read, *sets)[0], strict=True):
        pattern = rf"{name}\..*rows\.json', line 3\): .*({faults[name][1]}).*train_ds\.on_bad_sample=skip"
        assert re.search(pattern, str(error)), f'not named: {name}, {error}'


@pytest.mark.parametrize(
    'loader, skipped',
    [
        ('plain', []),
        ('tarred', ['missing']),
        ('lhotse', ['cut', 'late']),
        ('lhotse-tarred', ['cut', 'garbage', 'missing']),
    ],
)
def test_evaluation_skips_only_what_it_always_has_and_counts_it(tmp_path, loader, skipped):
    good, faults = good_clips(tmp_path, 2), faulty_rows(tmp_path)
    del faults['empty']
    sets = [data_set(loader, tmp_path, [*good, row]) for row, _ in faults.values()]
    for name, found in zip(faults, run_ranks(1, run_each, sets, 'test')[0], strict=True):
        if name in skipped:
            assert (found.metrics['test_utterances'], found.metrics['test_skipped'], found.named()) == (2, 1, [name])
        elif name == 'brief':
            assert found.metrics['test_utterances'] == 3 and found.named('used') == [name]
        else:
            assert f'{name}.' in found.error and 'test_ds.on_bad_sample' in found.error


@pytest.mark.parametrize('loader, more', [*((loader, {}) for loader in LOADERS), ('lhotse', {'pretokenize': False})])
def test_suspect_audio_is_named_and_still_trained_on(tmp_path, loader, more):
    cut, crowded = clip(tmp_path / 'cut.wav', 2), clip(tmp_path / 'crowded.wav', 1, text='do do ' * 4)
    os.truncate(cut['audio_filepath'], 44 + SAMPLE_RATE * 2 * 3 // 4)
    snug = clip(tmp_path / 'snug.wav', 1.1, text='do re ' * 7)  # a token for each of its 14 frames
    [found] = run_ranks(1, run, data_set(loader, tmp_path, [cut, crowded, snug], on_bad_sample='error', **more))
    assert found.lengths == [750, 1000, 1100], found.error
    assert found.named('used') == ['crowded', 'cut'] and 'train_skipped' not in found.metrics


@pytest.mark.parametrize('loader', ['plain', 'lhotse'])
def test_many_bad_files_stop_the_run(tmp_path, loader):
    good = good_clips(tmp_path, 1)
    sets = [
        data_set(loader, tmp_path, good * goods + missing_rows(tmp_path, bad), on_bad_sample='skip', batch_size=64)
        | more
        for goods, bad, more in [(9, 100, {}), (9, 101, {}), (9, 101, {'max_bad_fraction': 0.95}), (0, 3, {})]
    ]
    few, many, allowed, nothing = run_ranks(1, run_each, sets)[0]
    assert not few.error and not allowed.error and len(few.report) == 100
    assert re.search(r'(?s)101 utterances are bad, which is 91.8%.*max_bad_fraction.*101 like.*gone0', many.error)
    assert 'No utterance is usable' in nothing.error and nothing.steps == 0


def test_faults_that_were_always_skipped_do_not_stop_it_unless_nothing_is_left(tmp_path):
    gone = missing_rows(tmp_path, 150, sampling_rate=SAMPLE_RATE)
    some = data_set('lhotse', tmp_path, good_clips(tmp_path, 1) + gone, batch_size=32)
    endless = data_set('lhotse', tmp_path, gone[:2])
    endless['manifest_filepath'] = [endless['manifest_filepath']] * 2  # a mix repeats
    usable, unusable = run_ranks(1, run_each, [some, endless])[0]
    assert not usable.error and usable.metrics['train_skipped'] == 150
    assert 'No utterance is usable' in unusable.error


def run_with_limit(data, steps):
    return run(data, limit_train_batches=steps)


@pytest.mark.parametrize('loader', ['lhotse', 'lhotse-tarred'])
def test_repeating_loader_takes_all_its_steps_on_good_batches(tmp_path, loader):
    rows = [faulty_rows(tmp_path)['nan'][0], *good_clips(tmp_path, 2)]
    data = data_set(loader, tmp_path, rows, batch_size=1, on_bad_sample='skip', force_finite=False)
    if loader == 'lhotse':
        data['manifest_filepath'] = [data['manifest_filepath']]
    [found] = run_ranks(1, run_with_limit, data, 4)
    assert found.lengths == [500, 500, 505, 505], found.error


def run_until_the_file_is_gone(data, path):
    from lightning.pytorch.callbacks import LambdaCallback

    callback = LambdaCallback(on_train_batch_end=lambda *_: path.unlink(missing_ok=True))
    return run(data, callbacks=[callback], limit_train_batches=1000)


def test_data_that_disappears_stops_a_repeating_run(tmp_path):
    data = data_set('lhotse', tmp_path, [good_clips(tmp_path, 1)[0] | {'sampling_rate': SAMPLE_RATE}], batch_size=1)
    data['manifest_filepath'] = [data['manifest_filepath']]
    [found] = run_ranks(1, run_until_the_file_is_gone, data, tmp_path / 'good0.wav')
    assert 'in a row' in found.error and 'good0.wav' in found.error and found.steps < 3


def test_bad_noise_is_named_and_not_the_speech(tmp_path):
    spoiled = clip(tmp_path / 'nan.wav', noise(1) * float('nan'), subtype='FLOAT')
    noises = data_set('lhotse', tmp_path, [spoiled])['manifest_filepath']
    data = data_set('lhotse', tmp_path, [clip(tmp_path / 'speech.wav', 1)], noise_path=noises, noise_mix_prob=1.0)
    [found] = run_ranks(1, run, data | {'on_bad_sample': 'error'})
    assert 'nan.wav' in found.error and 'speech.wav' not in found.error


def test_part_of_a_multi_config_cannot_have_its_own_policy(tmp_path):
    part = data_set('lhotse', tmp_path, good_clips(tmp_path, 1), on_bad_sample='error')
    data = {'use_lhotse': True, 'multi_config': True, 'seed': 0, 'shard_seed': 0, 'shuffle': False, 'part': part}
    refused, allowed = run_ranks(1, outcomes, lengths_read, data, data | {'on_bad_sample': 'error'})[0]
    assert 'top level' in refused and allowed == [500]


def self_supervised_lengths(data):
    from omegaconf import OmegaConf
    from torch.utils.data import DataLoader

    from nemo.collections.asr.data.ssl_dataset import get_audio_noise_dataset_from_config

    dataset = get_audio_noise_dataset_from_config(OmegaConf.create(data), global_rank=0, world_size=1)
    return [n for batch in DataLoader(dataset, 4, collate_fn=dataset.collate_fn) for n in batch.audio_len.tolist()]


@pytest.mark.parametrize('loader', ['plain', 'tarred'])
def test_self_supervised_sets_skip_too(tmp_path, loader):
    rows = [faulty_rows(tmp_path)['nan'][0], clip(tmp_path / 'good.wav', 2)]
    data = data_set(loader, tmp_path, rows, on_bad_sample='skip')
    assert run_ranks(1, self_supervised_lengths, data) == [[2 * SAMPLE_RATE]]


def test_damaged_shard_whose_rows_are_unknown_is_named_itself(tmp_path):
    good = good_clips(tmp_path, 4)
    data = data_set('tarred', tmp_path, good, shards=2, on_bad_sample='skip')
    manifest = Path(data['manifest_filepath'])
    manifest.write_text(manifest.read_text().replace('shard_id', 'other'))
    os.truncate(manifest.with_name('audio_0.tar'), 12000)
    [found] = run_ranks(1, run, data)
    assert found.lengths == milliseconds([good[0], *good[2:]]) and found.named() == ['audio_0'], found.error


def test_warnings_are_few(tmp_path, capsys):
    rows = good_clips(tmp_path, 1) + missing_rows(tmp_path, 50)
    assert run_ranks(1, lengths_read, data_set('plain', tmp_path, rows, on_bad_sample='skip')) == [[500]]
    assert capsys.readouterr().out.count('the file is missing') == 10


@pytest.mark.parametrize('loader', ['tarred', 'lhotse-tarred'])
def test_damaged_shard_costs_only_the_rows_that_it_lacks(tmp_path, loader):
    good = good_clips(tmp_path, 9)
    data = data_set(loader, tmp_path, good, shards=3, on_bad_sample='skip')
    folder = Path(data['manifest_filepath']).parent
    os.truncate(folder / 'audio_0.tar', 12000)
    (folder / 'audio_2.tar').unlink()
    [found] = run_ranks(1, run, data)
    assert found.lengths == milliseconds([good[0], *good[3:6]]), found.error
    assert found.named() == ['good1', 'good2', 'good6', 'good7', 'good8']


@pytest.mark.parametrize('kind, loader', [('canary', 'lhotse'), ('prompt', 'lhotse'), ('rnnt', 'plain')])
def test_other_models_skip_too(tmp_path, kind, loader):
    task = {'lang': 'en', 'source_lang': 'en', 'target_lang': 'en', 'taskname': 'asr', 'pnc': 'no'}
    rows = [row | task for row in (faulty_rows(tmp_path)['nan'][0], *good_clips(tmp_path, 1))]
    [found] = run_ranks(1, run, data_set(loader, tmp_path, rows, on_bad_sample='skip', batch_size=1), 'fit', kind)
    assert set(found.lengths) == {500} and found.named() == ['nan'], found.error


@pytest.mark.parametrize('mix', ['concatenated', 'code-switched', 'semi-sorted'])
def test_sets_that_are_built_on_plain_ones_skip_too(tmp_path, mix):
    data = data_set('plain', tmp_path, good_clips(tmp_path, 3) + missing_rows(tmp_path, 1), on_bad_sample='skip')
    twice = {'manifest_filepath': [data['manifest_filepath']] * 2}
    data |= {
        'concatenated': twice | {'is_concat': True, 'concat_sampling_technique': 'round-robin'},
        'code-switched': twice | {'is_code_switched': True, 'code_switched': {'min_duration': 1, 'max_duration': 3}},
        'semi-sorted': {'use_semi_sorted_batching': True, 'batch_size': 1, 'drop_last': False},
    }[mix]
    [found] = run_ranks(1, run, data)
    assert found.steps and found.named() == ['gone0'], found.error


def test_broken_augmentor_and_bad_settings_are_not_blamed_on_samples(tmp_path):
    good, noises = good_clips(tmp_path, 1), data_set('plain', tmp_path, missing_rows(tmp_path, 1))
    augmentor = {'noise': {'prob': 1.0, 'manifest_path': noises['manifest_filepath']}}
    changes = [{'augmentor': augmentor}, {'channel_selector': 3}, {'on_bad_sample': 'ignore'}, {'max_bad_fraction': 5}]
    sets = [data_set('plain', tmp_path, good, on_bad_sample='skip') | change for change in changes]
    words = ['gone0.wav', 'channel selector', 'must be error or skip', 'between 0 and 1']
    for expected, found in zip(words, run_ranks(1, run_each, sets)[0], strict=True):
        assert expected in found.error and not found.report


def with_a_loader_of_its_own(data):
    def subclass(cls):
        return type('Own', (cls,), {'setup_test_data': lambda self, config: setattr(self, '_test_dl', None)})

    build('ctc', None, subclass, test_ds=data)


def test_key_that_a_data_set_cannot_honour_is_pointed_out(tmp_path, capsys):
    run_ranks(1, with_a_loader_of_its_own, data_set('plain', tmp_path, good_clips(tmp_path, 2), on_bad_sample='skip'))
    assert 'test_ds.on_bad_sample has no effect' in capsys.readouterr().out


def run_with_own_loader(manifest):
    from torch.utils.data import DataLoader

    from nemo.collections.asr.data.audio_to_text import AudioToBPEDataset
    from tests.collections.asr.tiny_models import build_trainer

    trainer = build_trainer(default_root_dir='.')
    model = build('ctc', trainer)
    dataset = AudioToBPEDataset(manifest, model.tokenizer, SAMPLE_RATE)
    return outcomes(lambda loader: trainer.test(model, loader), DataLoader(dataset, collate_fn=dataset.collate_fn))


def test_loader_that_the_model_did_not_build_is_guarded(tmp_path):
    data = data_set('plain', tmp_path, [faulty_rows(tmp_path)['nan'][0]])
    [[error]] = run_ranks(1, run_with_own_loader, data['manifest_filepath'])
    assert 'nan.wav' in error and 'not finite' in error
