# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import numpy as np
import pytest

from tests.collections.asr.bad_data.clips import clip, data_set, utterances
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


@pytest.mark.parametrize('pretokenize', [True, False])
def test_batch_of_empty_transcripts_has_integer_tokens(tmp_path, pretokenize):
    data = data_set('lhotse', tmp_path, [clip(tmp_path / 'a.wav', 1, text='')], pretokenize=pretokenize)
    [[(_, tokens)]] = run_ranks(1, utterances, data)
    assert tokens.dtype == np.int64, f'the tokens are {tokens.dtype}'
