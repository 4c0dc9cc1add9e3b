# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import json

import numpy as np
import pytest
import sentencepiece
import soundfile
from omegaconf import OmegaConf

from nemo.collections.asr import models

pytestmark = pytest.mark.unit
MODULES = 'nemo.collections.asr.modules'
SETTINGS = {'persistent_workers': True, 'prefetch_factor': 5, 'multiprocessing_context': 'spawn', 'timeout': 30}
CTC = {'_target_': f'{MODULES}.ConvASRDecoder', 'feat_in': 8, 'num_classes': -1, 'vocabulary': ['a', 'b']}
CLASSIFIER = {'_target_': f'{MODULES}.ConvASRDecoderClassification', 'feat_in': 8, 'num_classes': 2}
FRAMES = {'_target_': 'nemo.collections.common.parts.MultiLayerPerceptron', 'hidden_size': 8, 'num_classes': 2}
TRANSDUCER = {
    'model_defaults': {'enc_hidden': 8, 'pred_hidden': 8},
    'decoder': {'_target_': f'{MODULES}.RNNTDecoder', 'prednet': {'pred_hidden': 8, 'pred_rnn_layers': 1}},
    'joint': {'_target_': f'{MODULES}.RNNTJoint', 'jointnet': {'joint_hidden': 8, 'activation': 'tanh'}},
    'decoding': {'strategy': 'greedy', 'greedy': {'max_symbols': 1}},
}
HEADS = {
    'EncDecCTCModel': {'decoder': CTC},
    'EncDecCTCModelBPE': {'decoder': CTC},
    'EncDecRNNTModel': TRANSDUCER,
    'EncDecRNNTBPEModel': TRANSDUCER,
    'EncDecHybridRNNTCTCBPEModel': TRANSDUCER | {'aux_ctc': {'decoder': CTC}},
    'EncDecSpeakerLabelModel': {'decoder': CLASSIFIER},
    'EncDecFrameClassificationModel': {'decoder': FRAMES, 'train_ds': None},
    'SpeechEncDecSelfSupervisedModel': {
        'decoder': CTC,
        'spec_augment': {'_target_': f'{MODULES}.SpectrogramAugmentation'},
        'loss': {'_target_': 'nemo.collections.asr.losses.CTCLossForSSL', 'num_classes': 2},
    },
}


@pytest.fixture
def data(tmp_path):
    audio, manifest = str(tmp_path / 'a.wav'), tmp_path / 'manifest.json'
    soundfile.write(audio, np.full(8000, 0.25), 16000)
    manifest.write_text(json.dumps({'audio_filepath': audio, 'duration': 0.5, 'text': 'a', 'label': 'a'}))
    config = {'manifest_filepath': str(manifest), 'sample_rate': 16000, 'labels': ['a', 'b'], 'batch_size': 1}
    return config | {'shuffle': False, 'num_workers': 1, **SETTINGS}


def loader_of(name, folder, data):
    options = {'model_prefix': folder / 'tokenizer', 'model_type': 'word', 'vocab_size': 5, 'minloglevel': 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(['a b']), **options)
    (folder / 'vocab.txt').write_text('a\nb\n')
    config = {
        'sample_rate': 16000,
        'labels': ['a', 'b'],
        'tokenizer': {'type': 'bpe', 'dir': str(folder)},
        'preprocessor': {'_target_': f'{MODULES}.AudioToMelSpectrogramPreprocessor'},
        'encoder': {'_target_': f'{MODULES}.ConformerEncoder', 'feat_in': 64, 'n_layers': 1, 'd_model': 8},
    }
    model = getattr(models, name)(OmegaConf.create(config | HEADS[name]))
    model.setup_training_data(OmegaConf.create(data))
    return model.train_dataloader()


def settings_of(loader):
    context = loader.multiprocessing_context and loader.multiprocessing_context.get_start_method()
    return {key: getattr(loader, key) for key in SETTINGS} | {'multiprocessing_context': context}


@pytest.mark.parametrize('name', HEADS)
def test_settings_reach_the_loader(tmp_path, data, name):
    assert settings_of(loader_of(name, tmp_path, data)) == SETTINGS, 'settings were ignored'


@pytest.mark.parametrize('multi_config', [False, True])
def test_settings_reach_a_lhotse_loader(tmp_path, data, multi_config):
    if multi_config:
        data = {'multi_config': True, 'first': data, 'seed': 0, 'shard_seed': 0, 'num_workers': 1, **SETTINGS}
    loader = loader_of('EncDecCTCModelBPE', tmp_path, data | {'use_lhotse': True})
    assert settings_of(loader) == SETTINGS, 'settings were ignored'


@pytest.mark.parametrize('use_lhotse', [False, True])
def test_settings_do_no_harm_without_workers(tmp_path, data, use_lhotse):
    loader = loader_of('EncDecCTCModelBPE', tmp_path, data | {'num_workers': 0, 'use_lhotse': use_lhotse})
    assert next(iter(loader))[0].tolist() == [[0.25] * 8000]


@pytest.mark.parametrize('key', SETTINGS)
def test_bad_value_is_named(tmp_path, data, key):
    with pytest.raises(ValueError, match=f"{key}='often'. Set it to"):
        loader_of('EncDecCTCModel', tmp_path, data | {key: 'often'})


def test_concatenated_manifests_keep_their_data(tmp_path, data):
    data |= {'manifest_filepath': [data['manifest_filepath']] * 2, 'multiprocessing_context': None}
    loader = loader_of(
        'EncDecCTCModel', tmp_path, data | {'is_concat': True, 'concat_sampling_technique': 'round-robin'}
    )
    assert loader.persistent_workers and [len(list(loader)) for _ in range(2)] == [2, 2]
