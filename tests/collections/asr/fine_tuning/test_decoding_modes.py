# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import assert_same, build, check_each, flags, mix_modes
from tests.collections.asr.fine_tuning.test_fit_after_transcribe import fit_after
from tests.collections.asr.tiny_models import build_trainer

pytestmark = pytest.mark.integration


def validate_twice(strategy, data):
    import torch

    dropout = {'config_dict': {'ffn_dropout': 0.5}}
    model = build('canary', validation_ds=data, transf_decoder=dropout)
    model.change_decoding_strategy({'strategy': strategy, strategy: {'max_generation_delta': 1}})
    losses = []
    for seed in range(2):
        model.on_validation_start = lambda seed=seed: torch.manual_seed(seed)
        losses.append(build_trainer().validate(model, verbose=False)[0]['val_loss'])
    assert losses[0] == losses[1], 'validation used dropout'


def test_multitask_validation_is_repeatable(corpus):
    check_each(validate_twice, ['beam', 'greedy'], corpus.lhotse(2, batch_size=1))


def decode(case):
    import torch

    kind, strategy = case
    model = build(kind, decoding={'strategy': strategy, 'beam': {'beam_size': 2}})
    mix_modes(model)
    before = flags(model)
    model.decoding.rnnt_decoder_predictions_tensor(
        torch.rand(1, 16, 2).to(model.device), torch.tensor([2]).to(model.device)
    )
    assert_same(before, flags(model), 'decoding left a trace')


def test_transducer_decoding_keeps_mixed_modes():
    strategies = 'greedy', 'greedy_batch', 'beam', 'malsd_batch'
    check_each(decode, [(kind, strategy) for kind in ('rnnt', 'tdt') for strategy in strategies])


def test_validation_between_transcribing_and_fitting_leaves_no_decoder_in_evaluation_mode(corpus):
    check_each(fit_after, ['validating too'], corpus.plain(4, 2))
