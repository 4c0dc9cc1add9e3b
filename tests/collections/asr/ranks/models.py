# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A tiny model of each family in the ASR collection."""

import os
import string
from pathlib import Path

from tests.collections.asr import tiny_models, tone_corpus

_MODULES = 'nemo.collections.asr.modules'
_WIDTH = 16
_CLASSES = {
    'ctc': 'EncDecCTCModelBPE',
    'interctc': 'EncDecCTCModelBPE',
    'citrinet': 'EncDecCTCModelBPE',
    'canary': 'EncDecMultiTaskModel',
    'transformer': 'EncDecTransfModelBPE',
    'label': 'EncDecSpeakerLabelModel',
    'frame': 'EncDecFrameClassificationModel',
    'sortformer': 'SortformerEncLabelModel',
    'ssl': 'SpeechEncDecSelfSupervisedModel',
    'eou': 'EncDecRNNTBPEEOUModel',
}


def build(kind, trainer=None, subclass=None, **overrides):
    """A model with the same weights on every call. `subclass` maps its class to the one to build."""
    import torch
    from omegaconf import OmegaConf

    from nemo.collections.asr import models
    from nemo.collections.asr.models.asr_eou_models import EncDecRNNTBPEEOUModel
    from nemo.collections.asr.models.transformer_bpe_models import EncDecTransfModelBPE

    if kind in tiny_models.MODEL_CLASSES:
        return tiny_models.build_model(kind, trainer, subclass, **overrides)
    config = OmegaConf.merge(_config(kind), overrides)
    if kind in ('label', 'frame', 'ssl'):
        for split in filter(config.get, ['train_ds', 'validation_ds', 'test_ds']):
            config[split].labels = config.labels
    classes = vars(models) | {cls.__name__: cls for cls in (EncDecRNNTBPEEOUModel, EncDecTransfModelBPE)}
    cls = classes[_CLASSES[kind]]
    torch.manual_seed(0)
    return (subclass(cls) if subclass else cls)(cfg=config, trainer=trainer)


def _config(kind):
    transducer = tiny_models._config('rnnt')
    # The defaults, which some models read from the config.
    transducer['preprocessor'].update(
        window_size=0.02, window_stride=0.01, window='hann', normalize='per_feature', frame_splicing=1
    )
    config = {key: transducer[key] for key in ('sample_rate', 'log_prediction', 'optim', 'preprocessor', 'encoder')}
    tokenizer = transducer['tokenizer']
    if kind in ('ctc', 'interctc', 'citrinet'):
        head = {'_target_': f'{_MODULES}.ConvASRDecoder', 'feat_in': _WIDTH, 'num_classes': -1, 'vocabulary': []}
        config.update(tokenizer=tokenizer, decoder=head, decoding={'strategy': 'greedy_batch'})
    if kind == 'interctc':
        config['encoder']['n_layers'] = 2
        config['interctc'] = {'loss_weights': [0.3], 'apply_at_layers': [0]}
    if kind == 'citrinet':
        block = {'filters': _WIDTH, 'repeat': 1, 'kernel': [3], 'stride': [2], 'dilation': [1], 'dropout': 0.0}
        config['encoder'] = {
            '_target_': f'{_MODULES}.ConvASREncoder',
            'feat_in': 16,
            'activation': 'relu',
            'jasper': [block | {'residual': False, 'se': True}],
        }
    if kind == 'canary':
        config.update(_canary(tokenizer))
    if kind == 'transformer':
        config.update(_transformer())
    if kind == 'label':
        head = {'_target_': f'{_MODULES}.ConvASRDecoderClassification', 'feat_in': _WIDTH, 'pooling_type': 'max'}
        loss = {'_target_': 'nemo.collections.common.losses.cross_entropy.CrossEntropyLoss'}
        config.update(
            labels=list(tone_corpus.WORDS), decoder=head | {'num_classes': len(tone_corpus.WORDS)}, loss=loss
        )
    if kind == 'frame':
        head = {'_target_': 'nemo.collections.common.parts.MultiLayerPerceptron', 'hidden_size': _WIDTH}
        head.update(num_classes=2, num_layers=1, log_softmax=False)
        config.update(labels=['0', '1'], decoder=head, train_ds=None, loss={'weight': [1.0, 3.0]})
    if kind == 'sortformer':
        config.update(_sortformer())
    if kind == 'ssl':
        config.update(_self_supervised())
    if kind == 'eou':
        config = transducer | {'tokenizer': _tokenizer_with('<EOU>', '<EOB>')}
    return config


def _tokenizer_with(*last_pieces, **options):
    import sentencepiece
    from sentencepiece import sentencepiece_model_pb2

    folder = tone_corpus.write_tokenizer(Path(f'special-{os.getpid()}').resolve())
    path = folder / 'tokenizer.model'
    if options:
        with path.open('wb') as file:
            words = iter(tone_corpus.WORDS)
            sentencepiece.SentencePieceTrainer.train(sentence_iterator=words, model_writer=file, **options)
    model = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())
    for piece in last_pieces:
        model.pieces.add(piece=piece, type=model.SentencePiece.USER_DEFINED)
    path.write_bytes(model.SerializeToString())
    return {'dir': str(folder), 'type': 'bpe'}


def _text_decoder():
    return {
        'max_sequence_length': 64,
        'num_token_types': 0,
        'hidden_size': _WIDTH,
        'inner_size': _WIDTH,
        'num_layers': 1,
        'num_attention_heads': 2,
    }


def _canary(tokenizer):
    from nemo.collections.common.tokenizers.canary_tokenizer import CanaryTokenizer

    special = Path(f'canary-{os.getpid()}').resolve()
    CanaryTokenizer.build_special_tokenizer(['transcribe', 'translate', 'en'], special, force_rebuild=True)
    return {
        'tokenizer': {
            'dir': None,
            'type': 'agg',
            'langs': {'spl_tokens': {'dir': str(special), 'type': 'bpe'}, 'en': tokenizer},
            'custom_tokenizer': {'_target_': f'{CanaryTokenizer.__module__}.CanaryTokenizer', 'tokenizers': None},
        },
        'prompt_format': 'canary',
        'restore_timestamps_model': False,
        'model_defaults': dict.fromkeys(['asr_enc_hidden', 'lm_enc_hidden', 'lm_dec_hidden'], _WIDTH),
        'transf_decoder': {
            '_target_': f'{_MODULES}.transformer.get_nemo_transformer',
            'encoder': False,
            'config_dict': _text_decoder() | {'vocab_size': None},
        },
        'head': {
            '_target_': 'nemo.collections.asr.parts.submodules.token_classifier.TokenClassifier',
            'hidden_size': _WIDTH,
            'num_classes': None,
        },
        'decoding': {'strategy': 'beam', 'beam': {'beam_size': 1, 'max_generation_delta': 1}},
        'loss': {'_target_': 'nemo.collections.common.losses.SmoothedCrossEntropyLoss', 'pad_id': None},
    }


def _transformer():
    return {
        'tokenizer': _tokenizer_with(
            model_type='word', vocab_size=len(tone_corpus.WORDS) + 4, pad_id=3, minloglevel=2
        ),
        'transf_encoder': {'num_layers': 0, 'hidden_size': _WIDTH},
        'transf_decoder': _text_decoder(),
        'head': {
            'activation': 'relu',
            'log_softmax': True,
            'dropout': 0.0,
            'use_transformer_init': True,
            'num_layers': 1,
        },
        'beam_search': {'beam_size': 1, 'len_pen': 0.0, 'max_generation_delta': 1},
        'label_smoothing': 0.0,
    }


def _sortformer():
    layers = {'num_layers': 1, 'hidden_size': _WIDTH, 'inner_size': _WIDTH, 'num_attention_heads': 2}
    return {
        'max_num_of_spks': 2,
        'pil_weight': 0.5,
        'ats_weight': 0.5,
        'model_defaults': {'fc_d_model': _WIDTH, 'tf_d_model': _WIDTH},
        'sortformer_modules': {
            '_target_': f'{_MODULES}.sortformer_modules.SortformerModules',
            'num_spks': 2,
            'fc_d_model': _WIDTH,
            'tf_d_model': _WIDTH,
        },
        'transformer_encoder': {
            '_target_': f'{_MODULES}.transformer.transformer_encoders.TransformerEncoder',
            **layers,
        },
        'loss': {'_target_': 'nemo.collections.asr.losses.bce_loss.BCELoss', 'weight': None},
    }


def _self_supervised():
    head = {'_target_': f'{_MODULES}.ConvASRDecoder', 'feat_in': _WIDTH, 'num_classes': 27}
    return {
        'labels': list(' ' + string.ascii_lowercase),
        'spec_augment': {'_target_': f'{_MODULES}.SpectrogramAugmentation', 'freq_masks': 0, 'time_masks': 0},
        'decoder': head,
        'loss': {'_target_': 'nemo.collections.asr.losses.CTCLossForSSL', 'num_classes': 27},
    }
