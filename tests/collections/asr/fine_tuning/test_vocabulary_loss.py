# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import LETTERS, build, check_each, letter_tokenizer

pytestmark = pytest.mark.integration
FAST_EMIT = {'loss': {'warprnnt_numba_kwargs': {'fastemit_lambda': 0.1}}}


def settings(loss):
    public = [{key: value for key, value in vars(module).items() if key[0] != '_'} for module in loss.modules()]
    return type(loss._loss), [{key: repr(value) for key, value in values.items()} for values in public]


def compare_losses(case):
    kind, config = case
    config = config | {'rnnt_reduction': 'mean_volume'}
    model = build(kind, **config)
    if kind.endswith('_char'):
        model.change_vocabulary(LETTERS[:9])
        fresh = build(kind, labels=LETTERS[:9], **config)
    else:
        folder = letter_tokenizer('new')
        model.change_vocabulary(folder, 'bpe')
        fresh = build(kind, tokenizer={'dir': folder}, **config)
    assert settings(model.loss) == settings(fresh.loss), 'the loss changed'
    assert model.joint.loss is model.loss


def test_loss_is_the_configured_one():
    cases = [(kind, {}) for kind in ('tdt', 'multiblank', 'tdt_char')] + [('hybrid', FAST_EMIT)]
    check_each(compare_losses, cases)
