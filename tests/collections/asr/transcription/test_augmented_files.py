# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import numpy as np
import pytest

from tests.collections.asr.fine_tuning.kit import check_each
from tests.collections.asr.tone_corpus import SAMPLE_RATE
from tests.collections.asr.transcription.kit import files_of, heard_by, talkative

pytestmark = pytest.mark.integration

QUIETER = {'gain': {'prob': 1.0, 'min_gain_dbfs': -20, 'max_gain_dbfs': -20}}
LONGER = {'prob': 1.0, 'sr': SAMPLE_RATE, 'resample_type': 'fft', 'min_speed_rate': 2, 'max_speed_rate': 2}


def augment(kind, files):
    model = talkative(kind)
    with heard_by(model) as heard:
        for augmentor in None, QUIETER, {'speed': LONGER}:
            model.transcribe(files, augmentor=augmentor, verbose=False)
    for plain, quieter, longer in zip(heard[:2], heard[2:4], heard[4:], strict=True):
        np.testing.assert_allclose(quieter, plain / 10, atol=1e-6, err_msg='the augmentor was ignored')
        assert len(longer) == 2 * len(plain)


def test_files_are_augmented_once(corpus):
    check_each(augment, ['ctc', 'ctc_char', 'hybrid', 'canary', 'transformer'], files_of(corpus.rows[:2]))
