# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import assert_same, build, check_each, flags, mix_modes
from tests.multirank.devices import current_device

pytestmark = pytest.mark.integration


def fail(*_):
    raise RuntimeError('made to fail')


def assert_no_trace(model, infer, part):
    for set_up in type(model).eval, mix_modes:
        set_up(model)
        before = flags(model)
        infer()
        assert_same(before, flags(model), 'inference left a trace')
    with part.register_forward_pre_hook(fail), pytest.raises(RuntimeError, match='made to fail'):
        infer()
    assert_same(before, flags(model), 'failed inference left a trace')


def infer_with(case, data, file):
    import numpy as np

    from nemo.collections.asr.modules import SpeakerDecoder

    kind, method = case
    model = build(kind, preprocessor={'dither': 1e-5, 'pad_to': 4, 'window_stride': 0.01})
    audio = np.random.default_rng(0).normal(size=4000).astype('float32')
    if kind == 'label':
        model._update_dataset_config('train', data | {'labels': model.cfg.labels})
        model.decoder = SpeakerDecoder(feat_in=16, num_classes=7, emb_sizes=4).to(model.device)
    calls = {
        'transcribe': lambda: model.transcribe([file if kind in ('canary', 'transformer') else audio], verbose=False),
        'timestamps': lambda: model.transcribe([audio], timestamps=True, verbose=False),
        'diarize': lambda: model.diarize([file], num_workers=0, verbose=False),
        'get_embedding': lambda: model.get_embedding(file),
        'infer_segment': lambda: model.infer_segment(audio),
        'batch_inference': lambda: model.batch_inference(
            data['manifest_filepath'], sample_rate=8000, device=model.device.type
        ),
    }
    labels = getattr(model, 'labels', None)
    assert_no_trace(model, calls[method], model.preprocessor)
    assert getattr(model, 'labels', None) == labels


def test_transcribe_leaves_no_trace(corpus):
    check_each(infer_with, [('ctc', 'transcribe')], corpus.plain(2), corpus.rows[0]['audio_filepath'])


def test_its_siblings_leave_no_trace(corpus):
    cases = [(kind, 'transcribe') for kind in ('tdt_char', 'eou', 'canary', 'transformer')]
    cases += [(kind, 'timestamps') for kind in ('ctc', 'rnnt', 'hybrid', 'prompt', 'hybrid_prompt')]
    cases += [('label', method) for method in ('get_embedding', 'infer_segment', 'batch_inference')]
    check_each(infer_with, [*cases, ('sortformer', 'diarize')], corpus.plain(2), corpus.rows[0]['audio_filepath'])


def enhance(file):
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
    model = EncMaskDecAudioToAudioModel(OmegaConf.create(config)).to(current_device().type)
    assert_no_trace(model, lambda: model.process([file], 'enhanced', num_workers=0), model.encoder)


def test_enhancement_leaves_no_trace(corpus):
    check_each(enhance, [corpus.rows[0]['audio_filepath']])


def end_early(how):
    import torch

    model, audio = build('rnnt', preprocessor={'dither': 1e-5}), [torch.rand(4000)] * 8
    mix_modes(model)
    before = flags(model)
    if how == 'no audio':
        with pytest.raises(ValueError, match='empty'):
            model.transcribe([])
    elif how == 'closed generator':
        batches = model.transcribe_generator(audio, None)
        next(batches)
        batches.close()
    elif how == 'as_frozen':
        with model.encoder.as_frozen():
            assert not any(weight.requires_grad for weight in model.encoder.parameters())
    else:
        model.encoder.freeze()
        model.transcribe(audio, verbose=False)
        model.encoder.unfreeze(partial=True)
        before = {key: value for key, value in before.items() if key.endswith('requires_grad')}
    assert before.items() <= flags(model).items()


def test_other_ways_out_leave_no_trace():
    check_each(end_early, ['no audio', 'closed generator', 'as_frozen', 'between freeze and unfreeze'])
