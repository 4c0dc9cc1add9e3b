# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import json
import tarfile

import numpy as np
import pytest
import soundfile
from lhotse import CutSet
from omegaconf import OmegaConf

from nemo.collections.asr.data import audio_to_label, audio_to_text, ssl_dataset
from nemo.collections.asr.models import EncDecCTCModel
from nemo.collections.asr.parts.preprocessing.features import WaveformFeaturizer
from nemo.collections.common.data.lhotse.nemo_adapters import LazyNeMoIterator
from nemo.collections.common.data.lhotse.sampling import DurationFilter

pytestmark = pytest.mark.unit

RATE = 100  # so that an hour of audio is small
UNUSABLE = [None, 0, -1, float('nan')]
TEXT, FRAMES = {'labels': ['a'], 'sample_rate': RATE}, {'labels': ['a'], 'sample_rate': RATE, 'min_duration': None}
LABEL = {'labels': ['a'], 'featurizer': WaveformFeaturizer(RATE), 'min_duration': None}
DATASETS = {
    audio_to_text.AudioToCharDataset: TEXT,
    audio_to_text.TarredAudioToCharDataset: TEXT,
    ssl_dataset.AudioNoiseDataset: TEXT,
    ssl_dataset.TarredAudioNoiseDataset: TEXT,
    audio_to_label.AudioToClassificationLabelDataset: LABEL,
    audio_to_label.TarredAudioToClassificationLabelDataset: LABEL,
    audio_to_label.AudioToMultiLabelDataset: FRAMES,
    audio_to_label.TarredAudioToMultiLabelDataset: FRAMES,
}


def write(folder, seconds, tarred, **fields):
    """Writes a file for each length, a shard of them and a manifest. Returns the paths of the last two."""
    manifest, shard = folder / 'rows.json', folder / 'audio_0.tar'
    with manifest.open('w') as rows, tarfile.open(shard, 'w') as tar:
        for length in seconds:
            path = folder / f'lasts_{length}.wav'
            soundfile.write(path, np.full(length * RATE, 0.1), RATE)
            tar.add(path, path.name)
            row = {'audio_filepath': path.name if tarred else str(path), 'duration': length, 'shard_id': 0}
            print(json.dumps(row | {'text': 'a', 'label': 'a'} | fields), file=rows)
    return str(manifest), str(shard)


def training_lengths(folder, loader, seconds, fields, **settings):
    manifest, shard = write(folder, seconds, 'tarred' in loader, **fields)
    data = {'manifest_filepath': manifest, 'batch_size': 1, 'shuffle': False, 'use_lhotse': 'lhotse' in loader}
    if 'tarred' in loader:
        data.update(is_tarred=True, tarred_audio_filepaths=shard, force_finite=True)
    data.update(on_bad_sample='error')
    modules = 'nemo.collections.asr.modules'
    config = {
        'preprocessor': {'_target_': f'{modules}.AudioToMelSpectrogramPreprocessor'},
        'encoder': {'_target_': f'{modules}.ConformerEncoder', 'feat_in': 64, 'n_layers': 1, 'd_model': 8},
        'decoder': {'_target_': f'{modules}.ConvASRDecoder', 'feat_in': 8, 'num_classes': 1, 'vocabulary': ['a']},
        'train_ds': data | TEXT | settings,
    }
    return [batch[1].item() / RATE for batch in EncDecCTCModel(OmegaConf.create(config | TEXT)).train_dataloader()]


@pytest.mark.parametrize('duration', UNUSABLE)
@pytest.mark.parametrize('kind', DATASETS)
def test_max_duration_holds(tmp_path, kind, duration):
    tarred = kind.__name__.startswith('Tarred')
    manifest, shard = write(tmp_path, [2, 30, 3], tarred, duration=duration)
    shards = {'audio_tar_filepaths': shard} if tarred else {}
    dataset = kind(manifest_filepath=manifest, max_duration=20, **shards, **DATASETS[kind])
    items = list(dataset) if tarred else [dataset[index] for index in range(len(dataset))]
    lengths = [len(item[0] if isinstance(item, tuple) else item.audio) / RATE for item in items]
    assert lengths == [2, 3], f'max_duration let through {lengths}'


@pytest.mark.parametrize('duration', UNUSABLE)
@pytest.mark.parametrize('loader', ['lhotse', 'lhotse-tarred'])
def test_lhotse_reads_the_duration_from_the_header(tmp_path, loader, duration):
    try:
        found = training_lengths(tmp_path, loader, [2, 30, 3], {'duration': duration, 'offset': 1}, max_duration=20)
    except Exception as error:
        found = error
    assert found == [1, 2], f'wrong audio: {found!r}'


@pytest.mark.parametrize('form', [lambda audio, name: (audio, name, 'extra'), lambda audio, name: {'audio': audio}])
def test_subclass_may_pass_its_own_members_on(tmp_path, form):
    class Own(audio_to_label.TarredAudioToClassificationLabelDataset):
        def _filter(self, members):
            return (form(*member) for member in super()._filter(members))

        def _build_sample(self, member):
            return member

    manifest, shard = write(tmp_path, [2, 3], True)
    assert len(list(Own(manifest_filepath=manifest, audio_tar_filepaths=shard, max_duration=20, **LABEL))) == 2


@pytest.mark.parametrize('duration', [0, -1])
def test_lhotse_still_filters_an_empty_row_whose_file_is_empty(tmp_path, duration):
    manifest, _ = write(tmp_path, [2], False)
    (tmp_path / 'empty.wav').touch()
    with open(manifest, 'a') as rows:
        row = {'audio_filepath': str(tmp_path / 'empty.wav'), 'duration': duration, 'sampling_rate': RATE, 'text': 'a'}
        print(json.dumps(row), file=rows)
    cuts = CutSet(LazyNeMoIterator(manifest)).filter(DurationFilter(0.1, 20))
    assert [cut.duration for cut in cuts] == [2]


@pytest.mark.parametrize('fields', [{}, {'duration': None}], ids=['listed', 'null'])
@pytest.mark.parametrize('loader', ['plain', 'tarred', 'lhotse', 'lhotse-tarred'])
def test_oversized_training_file_is_named(tmp_path, loader, fields):
    try:
        found = str(training_lengths(tmp_path, loader, [2, 3700], fields))
    except (RuntimeError, ValueError) as error:
        found = str(error)
    assert 'lasts_3700' in found and 'max_duration' in found, f'not named in: {found}'
    assert training_lengths(tmp_path, loader, [2, 3700], fields, max_duration=float('inf')) == [2, 3700]
