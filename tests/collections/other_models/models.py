# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A tiny model of each kind. The kind also says which dataset class it reads."""

import os
from pathlib import Path

from tests.collections.asr.ranks import models as asr_models
from tests.collections.other_models.corpus import RATE, TTS

ENHANCERS = {
    'masking': 'EncMaskDecAudioToAudioModel',
    'predictive': 'PredictiveAudioToAudioModel',
    'score': 'ScoreBasedGenerativeAudioToAudioModel',
    'flow': 'FlowMatchingAudioToAudioModel',
    'bridge': 'SchroedingerBridgeAudioToAudioModel',
}
SYNTHESIS = (
    *('fastpitch', 'fastpitch_meta', 'hifigan', 'hifigan_manifest'),
    *('codec', 'codec_lhotse', 'encodec', 'magpie', 'magpie_lhotse'),
)
KINDS = ('speaker', 'sortformer', *ENHANCERS, 'masking_lhotse', *SYNTHESIS)
_AUDIO, _ASR = 'nemo.collections.audio', 'nemo.collections.asr'
_LETTERS = {'_target_': 'nemo.collections.common.tokenizers.text_to_speech.tts_tokenizers.EnglishCharsTokenizer'}
_MEL = {'sample_rate': RATE, 'n_fft': 256, 'n_window_size': 256, 'n_window_stride': 128, 'dither': 0.0}
_GAN = {
    'max_steps': 99,
    'optim': {'_target_': 'torch.optim.AdamW', 'lr': 1e-3, 'sched': {'name': 'ExponentialLR', 'gamma': 0.5}},
}


def build(kind, trainer=None, subclass=None, **overrides):
    """A model with the same weights on every call. `subclass` maps its class to the one to build."""
    import torch
    from omegaconf import OmegaConf

    family = kind.split('_')[0]
    if family == 'sortformer':
        return asr_models.build(family, trainer, subclass, **overrides)
    cls, config = _FAMILIES.get(family, _enhancer)(family)
    if family in ('fastpitch', 'hifigan'):  # which read train_ds whatever they do
        overrides.setdefault('train_ds', overrides.get('validation_ds'))
    config = OmegaConf.merge({'optim': {'name': 'adamw', 'lr': 1e-3}} | config, overrides)
    torch.manual_seed(0)
    model = (subclass(cls) if subclass else cls)(cfg=config, trainer=trainer)
    if kind == 'fastpitch_meta':
        _add_pitch(model)
    return model


def _add_pitch(model):
    """A config may not name a featurizer's class."""
    from nemo.collections.tts.parts.preprocessing.features import PitchFeaturizer

    for loader in filter(None, [model._train_dl, model._validation_dl]):
        loader.dataset.featurizers = [PitchFeaturizer(voiced_mask_name=None, hop_length=128)]


def _speaker(_):
    from nemo.collections.asr.models import EncDecSpeakerLabelModel

    config = {key: asr_models._config('label')[key] for key in ('sample_rate', 'preprocessor', 'encoder', 'loss')}
    head = {'_target_': f'{_ASR}.modules.SpeakerDecoder', 'feat_in': 16, 'num_classes': 2, 'emb_sizes': 8}
    return EncDecSpeakerLabelModel, config | {'decoder': head}


def _enhancer(family):
    from nemo.collections.audio.models import enhancement

    stft, parts = {'fft_length': 30, 'hop_length': 15}, f'{_AUDIO}.parts.submodules'
    config = {
        'sample_rate': RATE,
        'encoder': {'_target_': f'{_AUDIO}.modules.transforms.AudioToSpectrogram', **stft},
        'decoder': {'_target_': f'{_AUDIO}.modules.transforms.SpectrogramToAudio', **stft},
        'loss': {'_target_': f'{_AUDIO}.losses.audio.MSELoss', 'ndim': 3 if family == 'predictive' else 4},
        'metrics': {'val': {'snr': {'_target_': 'torchmetrics.audio.SignalNoiseRatio'}}},
    }
    estimator = {'_target_': f'{parts}.ncsnpp.SpectrogramNoiseConditionalScoreNetworkPlusPlus', 'num_resolutions': 1}
    estimator.update(channels=[8, 8], num_res_blocks=1, pad_time_to=2, pad_dimension_to=2)
    config['estimator'] = estimator | (
        {} if family == 'predictive' else {'in_channels': 2, 'conditioned_on_time': True}
    )
    if family == 'masking':
        sizes = {'num_outputs': 1, 'num_subbands': 16, 'num_features': 8, 'num_layers': 1}
        config['mask_estimator'] = {'_target_': f'{_AUDIO}.modules.masking.MaskEstimatorRNN', **sizes}
        config['mask_processor'] = {'_target_': f'{_AUDIO}.modules.masking.MaskReferenceChannel'}
        config['loss'] = {'_target_': f'{_AUDIO}.losses.audio.SDRLoss'}
    if family == 'score':
        noise = {'stiffness': 1.5, 'std_min': 0.05, 'std_max': 0.5}
        config['sde'] = {'_target_': f'{parts}.diffusion.OrnsteinUhlenbeckVarianceExplodingSDE', **noise}
        config['sampler'] = {'_target_': f'{parts}.diffusion.PredictorCorrectorSampler', 'num_steps': 1}
    if family == 'flow':
        config['flow'] = {'_target_': f'{parts}.flow.OptimalTransportFlow'}
        config['sampler'] = {'_target_': f'{parts}.flow.ConditionalFlowMatchingEulerSampler', 'num_steps': 1}
    if family == 'bridge':
        config['noise_schedule'] = {'_target_': f'{parts}.schroedinger_bridge.SBNoiseScheduleVE', 'k': 2.6, 'c': 0.4}
        config['sampler'] = {'_target_': f'{parts}.schroedinger_bridge.SBSampler', 'num_steps': 1}
        config['estimator_output'] = 'data_prediction'
    return getattr(enhancement, ENHANCERS[family]), config


def _fastpitch(_):
    from nemo.collections.tts.models import FastPitchModel
    from nemo.collections.tts.parts.utils import helpers

    for name in ('b_mas', 'mas_width1'):  # spares their compilation
        setattr(helpers, name, getattr(getattr(helpers, name), 'py_func', getattr(helpers, name)))
    block = {'n_layer': 1, 'n_head': 1, 'd_model': 16, 'd_head': 8, 'd_inner': 16, 'kernel_size': 3}
    block.update(dropout=0.1, dropatt=0.0)
    predictor = {'_target_': f'{TTS}.modules.fastpitch.TemporalPredictor', 'input_size': 16, 'kernel_size': 3}
    predictor.update(filter_size=8, dropout=0.0, n_layers=1)
    mel = {'_target_': f'{_ASR}.modules.AudioToMelSpectrogramPreprocessor', 'features': 16, 'pad_to': 1}
    aligner = {'_target_': f'{TTS}.modules.aligner.AlignmentEncoder', 'n_text_channels': 16, 'n_mel_channels': 16}
    return FastPitchModel, {
        'learn_alignment': True,
        'n_speakers': 1,
        'max_token_duration': 75,
        'symbols_embedding_dim': 16,
        'pitch_embedding_kernel_size': 3,
        'n_mel_channels': 16,
        'text_tokenizer': _LETTERS,
        'preprocessor': _MEL | mel | {'window_size': False, 'window_stride': False, 'normalize': None},
        'input_fft': block | {'_target_': f'{TTS}.modules.transformer.FFTransformerEncoder', 'd_embed': 16},
        'output_fft': block | {'_target_': f'{TTS}.modules.transformer.FFTransformerDecoder'},
        'alignment_module': aligner,
        'duration_predictor': predictor,
        'pitch_predictor': predictor,
    }


def _hifigan(_):
    from nemo.collections.tts.models import HifiGanModel

    mel = {'_target_': f'{_ASR}.parts.preprocessing.features.FilterbankFeatures', 'nfilt': 16, 'pad_to': 0}
    generator = {'_target_': f'{TTS}.modules.hifigan_modules.Generator', 'resblock': 2, 'initial_input_size': 16}
    generator.update(upsample_rates=[16, 8], upsample_kernel_sizes=[32, 16], upsample_initial_channel=16)
    generator.update(resblock_kernel_sizes=[3], resblock_dilation_sizes=[[1, 3]])
    preprocessor = _MEL | mel | {'exact_pad': True, 'normalize': None}
    return HifiGanModel, _GAN | {'preprocessor': preprocessor, 'generator': generator, 'debug': True}


def _codec(family):
    from nemo.collections.tts.models import AudioCodecModel

    modules, losses = f'{TTS}.modules.audio_codec_modules', f'{TTS}.losses.audio_codec_loss'
    blocks = {'resblock_kernel_sizes': [3], 'resblock_dilation_sizes': [1]}
    encoder = {'_target_': f'{modules}.HiFiGANEncoder', 'down_sample_rates': [8, 8], 'encoded_dim': 4}
    decoder = {'_target_': f'{modules}.HiFiGANDecoder', 'up_sample_rates': [8, 8], 'input_dim': 4}
    judge = {'_target_': f'{TTS}.modules.encodec_modules.MultiResolutionDiscriminatorSTFT'}
    quantizer = {'_target_': f'{modules}.GroupFiniteScalarQuantizer', 'num_groups': 2, 'num_levels_per_group': [4, 4]}
    if family == 'encodec':
        quantizer = {'_target_': f'{TTS}.modules.encodec_modules.ResidualVectorQuantizer', 'num_codebooks': 2}
        quantizer.update(codebook_size=4, codebook_dim=4, kmeans_iters=2, decay=0.5, threshold_ema_dead_code=None)
    return AudioCodecModel, _GAN | {
        'sample_rate': RATE,
        'samples_per_frame': 64,
        'loss_resolutions': [[128, 32, 128]],
        'mel_loss_dims': [10],
        'commit_loss_scale': float(family == 'encodec'),
        'audio_encoder': blocks | encoder | {'base_channels': 4},
        'audio_decoder': blocks | decoder | {'base_channels': 16},
        'vector_quantizer': quantizer,
        'discriminator': judge | {'resolutions': [[32, 32, 32]]},
        'generator_loss': {'_target_': f'{losses}.GeneratorSquaredLoss'},
        'discriminator_loss': {'_target_': f'{losses}.DiscriminatorSquaredLoss'},
    }


def _magpie(_):
    import torch

    from nemo.collections.tts.models import MagpieTTSModel

    # Only rank 0 would write a .nemo file through the model's own method.
    codec, path = build('codec'), Path(f'codec-{os.getpid()}').resolve()
    path.mkdir(exist_ok=True)
    codec.to_config_file(path / 'model_config.yaml')
    torch.save(codec.state_dict(), path / 'model_weights.ckpt')
    codec._save_restore_connector._make_nemo_file_from_folder(f'{path}.nemo', str(path))
    layers = {'n_layers': 1, 'd_model': 16, 'd_ffn': 16, 'sa_n_heads': 1, 'kernel_size': 1, 'p_dropout': 0.1}
    layers.update(max_length_causal_mask=256)
    return MagpieTTSModel, {
        'codecmodel_path': f'{path}.nemo',
        'model_type': 'decoder_context_tts',
        'text_tokenizers': {'english_phoneme': _LETTERS},
        'embedding_dim': 16,
        'encoder': layers,
        'decoder': layers | {'has_xattn': True, 'xa_d_memory': 16, 'xa_n_heads': 1},
        'use_text_conditioning_encoder': False,
        'load_cached_codes_if_available': True,
        # Longer than any recording, so that no random part is taken.
        'context_duration_min': 0.6,
        'context_duration_max': 0.6,
        'prior_scaling_factor': None,
        'prior_end_step': 0,
        'prior_scaledown_start_step': 0,
    }


_FAMILIES = {'speaker': _speaker, 'fastpitch': _fastpitch, 'hifigan': _hifigan, 'magpie': _magpie}
_FAMILIES |= {'codec': _codec, 'encodec': _codec}
