# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.tiny_models import build_model


@pytest.mark.unit
def test_model_gives_it_the_blank_and_decodes_with_its_durations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = build_model('tdt', loss={'loss_name': 'tdt_pytorch', 'tdt_pytorch_kwargs': {'durations': [0, 1, 2]}})
    assert model.loss._loss.blank == model.tokenizer.vocab_size, 'wrong blank'
    assert model.decoding.durations == [0, 1, 2]
