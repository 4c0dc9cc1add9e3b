# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import numpy as np
import pytest
import soundfile

from tests.collections.asr.fine_tuning.kit import check_each
from tests.collections.asr.tone_corpus import SAMPLE_RATE
from tests.collections.asr.transcription.kit import CANARY_PROMPT, heard_by, talkative

pytestmark = pytest.mark.integration


def write_clip(seconds, channels=1):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (int(seconds * SAMPLE_RATE), channels))
    soundfile.write('clip.wav', samples, SAMPLE_RATE)
    return 'clip.wav'


def hear_alike(case):
    kind, seconds, dtype, selector = case
    model, path = talkative(kind), write_clip(seconds, 1 if selector is None else 2)
    array = soundfile.read(path, dtype=dtype)[0]
    with heard_by(model) as heard:
        for audio in path, array:
            if kind == 'sortformer':
                model.diarize([audio], sample_rate=SAMPLE_RATE, verbose=False)
            else:
                prompt = CANARY_PROMPT if kind == 'canary' else {}
                model.transcribe([audio], channel_selector=selector, verbose=False, **prompt)
    np.testing.assert_allclose(*heard, atol=1e-6, err_msg='the array is not heard as the file is')


def test_short_array_is_heard_as_its_file_is():
    check_each(hear_alike, [(kind, 0.4, 'float32', None) for kind in ('ctc', 'tdt', 'canary')])


def test_integers_are_scaled_and_channels_selected():
    cases = [('ctc', 1.1, 'int16', None), ('ctc', 1.1, 'int32', 1), ('rnnt', 1.1, 'float64', 'average')]
    check_each(hear_alike, [*cases, ('ctc', 1.1, 'float32', [0]), ('sortformer', 1.1, 'int16', None)])


def use(form):
    model, array = talkative('ctc'), soundfile.read(write_clip(0.5, 2), dtype='float32')[0]
    if form == 'augmented':
        gain = {'gain': {'prob': 1.0, 'min_gain_dbfs': -20, 'max_gain_dbfs': -20}}
        with heard_by(model) as heard:
            model.transcribe([array], channel_selector=1, augmentor=gain, verbose=False)
        np.testing.assert_allclose(heard[0], array[:, 1] / 10, atol=1e-6)
    elif form == 'next to nothing':
        assert len(model.transcribe([array[:count, 0] for count in (0, 1, 100)], batch_size=1, verbose=False)) == 3
    else:
        with pytest.raises(ValueError, match='channel_selector'):
            model.transcribe([array.T if form == 'transposed' else array], channel_selector=2, verbose=False)


def test_other_uses_of_arrays():
    check_each(use, ['augmented', 'next to nothing', 'transposed', 'no such channel'])
