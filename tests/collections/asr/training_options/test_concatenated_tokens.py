# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each

pytestmark = pytest.mark.integration


def concatenate(kind, data):
    loaders = (build(kind, train_ds=data | {'pretokenize': option})._train_dl for option in (True, False))
    early, late = ([batch[2].tolist() for batch in loader] for loader in loaders)
    assert early == late and sum(map(len, early)) < 6


def test_tokens_are_those_of_the_joined_text(corpus):
    data = corpus.lhotse(6, batch_size=6, concatenate_samples=True, concatenate_duration_factor=3.0, db_norm=None)
    check_each(concatenate, ['ctc', 'ctc_char'], data)
