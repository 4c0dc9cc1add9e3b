# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import assert_same, build, check_each, flags

pytestmark = pytest.mark.integration


def change(case):
    import torch

    model = build(
        'ctc', encoder={'use_bias': case != 'no bias', 'dropout_att': 0.5, 'dropout': 0.1, 'dropout_emb': 0.1}
    ).eval()
    model.encoder.layers[0].self_attn.linear_k.requires_grad_(False)
    dtype = torch.float64 if case == 'float64' else torch.float32
    inputs = {'audio_signal': torch.randn(1, 16, 80, dtype=dtype), 'length': torch.tensor([80])}
    expected, before = model.to(dtype).encoder(**inputs), flags(model)
    if case == 'context alone':
        model.change_attention_model(att_context_size=[64, 64])
        model.save_to('model.nemo')
        model = model.restore_from('model.nemo').eval()
    else:
        model.change_attention_model('rel_pos', [64, 64])  # which spans the whole input
        assert_same(before, flags(model), 'the new layers differ from the old')
    torch.testing.assert_close(model.encoder(**inputs), expected)


def test_model_in_evaluation_stays_so():
    check_each(change, ['plain'])


def test_other_settings_stay_too():
    check_each(change, ['no bias', 'float64', 'context alone'])
