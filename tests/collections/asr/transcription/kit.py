# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Models whose output depends on their input, damaged files, and ways to see what a model heard and logged."""

import logging
import os
from contextlib import contextmanager
from pathlib import Path

import soundfile

from tests.collections.asr.fine_tuning.kit import build

CANARY_PROMPT = {'source_lang': 'en', 'target_lang': 'en', 'task': 'asr', 'pnc': 'yes'}


def talkative(kind, **overrides):
    """An untrained model in evaluation mode that emits more than blanks."""
    import torch
    from omegaconf import open_dict

    torch.manual_seed(0)
    model = build(kind, **{'preprocessor': {'window_stride': 0.01}} | overrides)
    with open_dict(model.cfg):
        model.cfg.validation_ds = model.cfg.test_ds = {}  # in which transcribe() looks up settings
    for name, weight in model.named_parameters():
        if name.startswith(('joint.', 'decoder.decoder_layers', 'ctc_decoder.')) and weight.ndim > 1:
            weight.data *= 6
    return model.eval()


def enhancer():
    """A model of the audio collection."""
    from omegaconf import OmegaConf

    from nemo.collections.audio.models import EncMaskDecAudioToAudioModel

    def part(name, **settings):
        return {'_target_': f'nemo.collections.audio.{name}', **settings}

    config = {
        'sample_rate': 8000,
        'num_outputs': 1,
        'encoder': part('modules.transforms.AudioToSpectrogram', fft_length=64, hop_length=32),
        'decoder': part('modules.transforms.SpectrogramToAudio', fft_length=64, hop_length=32),
        'mask_estimator': part('modules.masking.MaskEstimatorRNN', num_outputs=1, num_subbands=33, num_features=8),
        'mask_processor': part('modules.masking.MaskReferenceChannel'),
        'loss': part('losses.audio.SDRLoss'),
    }
    return EncMaskDecAudioToAudioModel(OmegaConf.create(config))


def files_of(rows):
    return [row['audio_filepath'] for row in rows]


def texts(results):
    return [getattr(result, 'text', result) for result in results]


def cut_short(source, name='cut.flac'):
    """A copy whose header is sound, and whose samples can't all be decoded."""
    soundfile.write(name, *soundfile.read(source))
    os.truncate(name, os.path.getsize(name) // 2)
    return str(Path(name).resolve())


@contextmanager
def heard_by(model):
    """Lists the samples of each utterance that reaches the preprocessor."""
    heard = []

    def note(_, __, named):
        heard.extend(row[:count].cpu().numpy() for row, count in zip(*named.values(), strict=True))

    with model.preprocessor.register_forward_pre_hook(note, with_kwargs=True):
        yield heard


@contextmanager
def logged():
    """Lists NeMo's log messages."""
    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger('nemo_logger').addHandler(handler)
    try:
        yield messages
    finally:
        logging.getLogger('nemo_logger').removeHandler(handler)
