# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import check_each
from tests.collections.asr.transcription.kit import talkative

pytestmark = pytest.mark.integration


def decode(case):
    import torch

    kind, strategy = case
    model = talkative(kind, decoding={'strategy': strategy, 'beam': {'beam_size': 2, 'max_symbols_per_step': 3}})
    frames = 3 * torch.randn(2, 16, 9)
    (alone,) = model.decoding.rnnt_decoder_predictions_tensor(frames[:1], torch.tensor([9]))
    full, empty = model.decoding.rnnt_decoder_predictions_tensor(frames, torch.tensor([9, 0]))
    assert len(empty.y_sequence) == 0 and empty.score == 0, 'labels came from no frames'
    assert full.text == alone.text != ''


def test_row_without_frames_gets_no_labels():
    check_each(decode, [('rnnt', 'malsd_batch'), ('rnnt', 'maes_batch'), ('tdt', 'malsd_batch')])
