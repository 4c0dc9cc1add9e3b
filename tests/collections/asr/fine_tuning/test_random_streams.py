# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import random

import numpy as np
import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each

pytestmark = pytest.mark.integration


def draw_after_transcribing(kind, file):
    import torch

    model = build(kind, validation_ds={'defer_setup': True})

    def draws(audio):
        for seed in random.seed, np.random.seed, torch.manual_seed:
            seed(7)
        if audio:
            model.transcribe(audio, verbose=False)
        return random.random(), np.random.random(), torch.rand(1).item()

    assert draws([file]) == draws(None), 'transcribe() reseeded the process'
    # Without a Lhotse loader, a decoder that samples must get new numbers in each call.
    assert draws([np.zeros(4000, 'float32')]) != draws(None)


def test_transcribe_leaves_the_random_streams(corpus):
    check_each(draw_after_transcribing, ['rnnt'], corpus.rows[0]['audio_filepath'])
