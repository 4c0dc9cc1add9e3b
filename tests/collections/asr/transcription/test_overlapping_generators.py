# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import logging as levels
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.collections.asr.fine_tuning.kit import assert_same, check_each, flags, mix_modes
from tests.collections.asr.transcription.kit import files_of, talkative

pytestmark = pytest.mark.integration


def interleave(kind, files):
    from nemo.utils import logging

    model = talkative(kind)
    mix_modes(model)
    logging.set_verbosity(levels.ERROR)
    expected, before = [float(one.score) for one in model.transcribe(files)], flags(model)
    first, second = (model.transcribe_generator(files, None) for _ in range(2))
    batches = [next(first), next(second)]
    with ThreadPoolExecutor(1) as pool:  # which is not kept waiting
        assert [float(one.score) for one in pool.submit(model.transcribe, files).result(60)] == expected
    batches += [*first, *second]
    scores = [[float(one.score) for batch in batches[start::2] for one in batch] for start in (0, 1)]
    assert scores == [expected, expected], 'a generator got another result'
    assert_same(before, flags(model), 'the generators left a trace')
    assert logging.get_verbosity() == levels.ERROR


def test_one_generator_may_end_under_another(corpus):
    check_each(interleave, ['ctc', 'hybrid'], files_of(corpus.rows))
