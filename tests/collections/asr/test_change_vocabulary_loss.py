# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""After change_vocabulary, a transducer has the loss that its config asks for."""

import pytest
import sentencepiece
from omegaconf import OmegaConf

from nemo.collections.asr import models

MODULES = 'nemo.collections.asr.modules'
DURATIONS = [0, 1, 2]


def write_tokenizer(folder, letters):
    folder.mkdir()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([letters]), model_prefix=folder / 'tokenizer', model_type='char', minloglevel=2
    )
    (folder / 'vocab.txt').write_text('\n'.join(letters))
    return str(folder)


def tdt_config(**vocabulary):
    head = {'_target_': f'{MODULES}.ConvASRDecoder', 'feat_in': 8, 'num_classes': -1, 'vocabulary': ['a', 'b']}
    config = {
        'model_defaults': {'enc_hidden': 8, 'pred_hidden': 8},
        'preprocessor': {'_target_': f'{MODULES}.AudioToMelSpectrogramPreprocessor', 'features': 8},
        'encoder': {'_target_': f'{MODULES}.ConformerEncoder', 'feat_in': 8, 'd_model': 8, 'n_layers': 1},
        'decoder': {'_target_': f'{MODULES}.RNNTDecoder', 'prednet': {'pred_hidden': 8, 'pred_rnn_layers': 1}},
        'joint': {
            '_target_': f'{MODULES}.RNNTJoint',
            'jointnet': {'joint_hidden': 8, 'activation': 'relu'},
            'num_extra_outputs': len(DURATIONS),
        },
        'decoding': {'strategy': 'greedy', 'greedy': {}, 'model_type': 'tdt', 'durations': DURATIONS},
        'aux_ctc': {'decoder': head},
        'loss': {'loss_name': 'tdt', 'tdt_kwargs': {'durations': DURATIONS, 'fastemit_lambda': 0.1}},
        'rnnt_reduction': 'mean_volume',
    }
    return OmegaConf.create(config | vocabulary)


def assert_configured_loss(model, blank):
    inner = model.loss._loss
    found = type(inner).__name__, inner.blank, inner.fastemit_lambda, model.loss.reduction
    assert found == ('TDTLossNumba', blank, 0.1, 'mean_volume'), 'the loss changed'
    assert inner.durations == DURATIONS


@pytest.mark.unit
@pytest.mark.parametrize('model_class', [models.EncDecRNNTModel, models.EncDecHybridRNNTCTCModel])
def test_character_model_keeps_its_loss(model_class):
    model = model_class(tdt_config(labels=['a', 'b']))
    model.change_vocabulary(list('abcde'))
    assert_configured_loss(model, blank=5)


@pytest.mark.unit
@pytest.mark.parametrize('model_class', [models.EncDecRNNTBPEModel, models.EncDecHybridRNNTCTCBPEModel])
def test_subword_model_keeps_its_loss(model_class, tmp_path):
    model = model_class(tdt_config(tokenizer={'dir': write_tokenizer(tmp_path / 'old', 'ab'), 'type': 'bpe'}))
    model.change_vocabulary(write_tokenizer(tmp_path / 'new', 'abcde'), 'bpe')
    assert_configured_loss(model, blank=model.tokenizer.vocab_size)
