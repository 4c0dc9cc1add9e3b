# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import json
import pickle
import tarfile

import numpy as np
import pytest
import sentencepiece
import soundfile
import torch
from omegaconf import OmegaConf
from torch.utils.data import DataLoader

from nemo.collections.asr.data.audio_to_text import AudioToBPEDataset, TarredAudioToBPEDataset
from nemo.collections.asr.data.feature_to_text import FeatureToBPEDataset
from nemo.collections.asr.models import EncDecCTCModelBPE

MODULES = 'nemo.collections.asr.modules'


def model_tokenizer(folder, aggregate=False):
    """As a model sets it up, with the attributes that it attaches."""
    options = {'model_prefix': folder / 'tokenizer', 'model_type': 'word', 'vocab_size': 6, 'minloglevel': 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(['do re mi']), **options)
    (folder / 'vocab.txt').write_text('do\nre\nmi\n')
    single = {'type': 'bpe', 'dir': str(folder)}
    config = {
        'tokenizer': {'type': 'agg', 'langs': {'en': single, 'de': single}} if aggregate else single,
        'preprocessor': {'_target_': f'{MODULES}.AudioToMelSpectrogramPreprocessor'},
        'encoder': {'_target_': f'{MODULES}.ConformerEncoder', 'feat_in': 64, 'n_layers': 1, 'd_model': 8},
        'decoder': {'_target_': f'{MODULES}.ConvASRDecoder', 'feat_in': 8, 'num_classes': -1, 'vocabulary': None},
    }
    return EncDecCTCModelBPE(OmegaConf.create(config)).tokenizer


def dataset_of(kind, folder, tokenizer, text):
    audio, features, manifest = (str(folder / name) for name in ('a.wav', 'a.pt', 'manifest.json'))
    soundfile.write(audio, np.full(8000, 0.25), 16000)
    torch.save(torch.ones(64, 50), features)
    with open(manifest, 'w') as file:
        json.dump(
            {'audio_filepath': audio, 'feature_file': features, 'duration': 0.5, 'text': text, 'lang': 'de'}, file
        )
    if kind == 'plain':
        return AudioToBPEDataset(manifest, tokenizer, 16000, use_start_end_token=False)
    if kind == 'features':
        return FeatureToBPEDataset(manifest, tokenizer, use_start_end_token=False)
    with tarfile.open(folder / 'audio.tar', 'w') as tar:
        tar.add(audio, 'a.wav')
    return TarredAudioToBPEDataset(str(folder / 'audio.tar'), manifest, tokenizer, 16000, use_start_end_token=False)


@pytest.mark.integration
def test_spawned_worker_loads_a_batch(tmp_path):
    tokenizer = model_tokenizer(tmp_path)
    dataset = dataset_of('plain', tmp_path, tokenizer, 'mi do')
    loader = DataLoader(dataset, collate_fn=dataset.collate_fn, num_workers=1, multiprocessing_context='spawn')
    [(audio, _, tokens, _)] = loader
    assert audio.tolist() == [[0.25] * 8000]
    assert tokens.tolist() == [tokenizer.text_to_ids('mi do')]


@pytest.mark.unit
@pytest.mark.parametrize('kind', ['plain', 'tarred', 'features'])
@pytest.mark.parametrize('form', ['text', 'language', 'spans'])
def test_pickled_dataset_gives_the_tokens(tmp_path, kind, form):
    tokenizer = model_tokenizer(tmp_path, aggregate=form != 'text')
    if form == 'spans':
        text = [{'str': 'do', 'lang': 'en'}, {'str': 're', 'lang': 'de'}]
        expected = tokenizer.text_to_ids('do', 'en') + tokenizer.text_to_ids('re', 'de')
    else:
        text, expected = 'mi do', tokenizer.text_to_ids('mi do', *(['de'] if form == 'language' else []))
    original = dataset_of(kind, tmp_path, tokenizer, text)
    dataset, collate_fn = pickle.loads(pickle.dumps((original, original.collate_fn)))
    assert next(iter(DataLoader(dataset, collate_fn=collate_fn)))[2].tolist() == [expected]
