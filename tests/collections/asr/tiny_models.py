# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Real ASR models and Trainers, small enough for several ranks on one CPU.

NeMo and Lightning are imported inside the functions, so that a test process which only starts ranks never loads them.
"""

import os
from pathlib import Path

from tests.collections.asr import tone_corpus
from tests.multirank.devices import trainer_hardware

_MODULES = 'nemo.collections.asr.modules'
_WIDTH = 16
_PROMPTS = {'prompt_dictionary': {'en': 0, 'auto': 1}, 'num_prompts': 2}

MODEL_CLASSES = {
    'rnnt': 'EncDecRNNTBPEModel',
    'sampled': 'EncDecRNNTBPEModel',
    'tdt': 'EncDecRNNTBPEModel',
    'multiblank': 'EncDecRNNTBPEModel',
    'hat': 'EncDecRNNTBPEModel',
    'hybrid': 'EncDecHybridRNNTCTCBPEModel',
    'prompt': 'EncDecRNNTBPEModelWithPrompt',
    'hybrid_prompt': 'EncDecHybridRNNTCTCBPEModelWithPrompt',
}


def lhotse_set(manifest, batch_size, **settings):
    """A data set config. Lhotse deals whole batches to the ranks, so their sizes can differ."""
    return {
        'manifest_filepath': str(manifest),
        'sample_rate': tone_corpus.SAMPLE_RATE,
        'use_lhotse': True,
        'batch_size': batch_size,
        'shuffle': False,
        'num_workers': 0,
        **settings,
    }


def build_trainer(**settings):
    """A Trainer over the ranks that run_ranks started."""
    import lightning.pytorch as pl

    defaults = {'max_epochs': 1, 'num_sanity_val_steps': 0, 'use_distributed_sampler': False}
    silent = dict.fromkeys(['logger', 'enable_checkpointing', 'enable_progress_bar', 'enable_model_summary'], False)
    return pl.Trainer(**trainer_hardware() | defaults | silent | settings)


def build_model(kind, trainer=None, subclass=None, **overrides):
    """A model of a kind in MODEL_CLASSES, with the same weights on every call. Overrides merge into its config."""
    import torch
    from omegaconf import OmegaConf

    from nemo.collections.asr import models

    config = OmegaConf.merge(_config(kind), overrides)
    for split in ('train_ds', 'validation_ds', 'test_ds'):
        if 'prompt' in kind and split in config:
            config[split].update(_PROMPTS, default_prompt_mode='langID')
    cls = getattr(models, MODEL_CLASSES[kind])
    torch.manual_seed(0)
    return (subclass(cls) if subclass else cls)(cfg=config, trainer=trainer)


def _config(kind):
    tokenizer = tone_corpus.write_tokenizer(Path(f'tokenizer-{os.getpid()}').resolve())
    config = {
        'sample_rate': tone_corpus.SAMPLE_RATE,
        'log_prediction': False,
        'compute_eval_loss': True,
        'tokenizer': {'dir': str(tokenizer), 'type': 'bpe'},
        'optim': {'name': 'sgd', 'lr': 1e-3},
        'model_defaults': {'enc_hidden': _WIDTH, 'pred_hidden': _WIDTH},
        'preprocessor': {
            '_target_': f'{_MODULES}.AudioToMelSpectrogramPreprocessor',
            'sample_rate': tone_corpus.SAMPLE_RATE,
            'features': 16,
            'n_fft': 256,
            'dither': 0.0,
            'pad_to': 0,
        },
        'encoder': {
            '_target_': f'{_MODULES}.ConformerEncoder',
            'feat_in': 16,
            'd_model': _WIDTH,
            'n_layers': 1,
            'n_heads': 2,
            'subsampling': 'dw_striding',
            'subsampling_factor': 8,
            'conv_kernel_size': 3,
            'pos_emb_max_len': 500,
        },
        'decoder': {'_target_': f'{_MODULES}.RNNTDecoder', 'prednet': {'pred_hidden': _WIDTH, 'pred_rnn_layers': 1}},
        'joint': {
            '_target_': f'{_MODULES}.RNNTJoint',
            'fuse_loss_wer': True,
            'fused_batch_size': 2,
            'jointnet': {'joint_hidden': _WIDTH, 'activation': 'tanh'},
        },
        'decoding': {'strategy': 'greedy_batch', 'greedy': {'max_symbols': 1}},
        'loss': {'loss_name': 'default'},
    }
    if kind == 'sampled':
        config['joint'].update(_target_=f'{_MODULES}.SampledRNNTJoint', n_samples=4)
    if kind == 'tdt':
        config['joint']['num_extra_outputs'] = 3
        config['decoding'].update(model_type='tdt', durations=[])
        config['loss'] = {'loss_name': 'tdt', 'tdt_kwargs': {'durations': [0, 1, 2], 'sigma': 0.02}}
    if kind == 'multiblank':
        config['joint']['num_extra_outputs'] = 2
        config['decoding'].update(model_type='multiblank', big_blank_durations=[])
        config['loss'] = {'loss_name': 'multiblank_rnnt', 'multiblank_rnnt_kwargs': {'big_blank_durations': [2, 4]}}
    if kind == 'hat':
        config['joint'].update(_target_=f'{_MODULES}.HATJoint')
    if 'hybrid' in kind:
        head = {'_target_': f'{_MODULES}.ConvASRDecoder', 'feat_in': _WIDTH, 'num_classes': -1, 'vocabulary': []}
        config['aux_ctc'] = {'ctc_loss_weight': 0.5, 'decoder': head, 'decoding': {'strategy': 'greedy_batch'}}
    if 'prompt' in kind:
        config['model_defaults'].update(_PROMPTS, initialize_prompt_feature=True)
    return config
