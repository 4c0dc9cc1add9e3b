# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.models import build
from tests.multirank import RankFailed, run_ranks

pytestmark = pytest.mark.integration


def two_sources(corpus, **settings):
    """Each has one shard, which leaves the second of two workers with nothing."""
    sets = [corpus.tarred([4]), corpus.tarred([4], start=4)]
    paths = {key: [one[key] for one in sets] for key in ('manifest_filepath', 'tarred_audio_filepaths')}
    return sets[0] | paths | {'num_workers': 2} | settings


def batch_sizes(data):
    return [len(batch[0]) for batch in build('ctc', train_ds=data).train_dataloader()]


def test_concatenation_ends_in_a_worker_without_data(corpus):
    data = two_sources(corpus, is_concat=True, concat_sampling_technique='round-robin')
    assert run_ranks(1, batch_sizes, data, timeout=20) == [[4]]


def test_concatenation_still_restarts_a_short_source(corpus):
    data = two_sources(corpus, is_concat=True, concat_sampling_technique='random', num_workers=0)
    assert run_ranks(1, batch_sizes, data | {'concat_sampling_probabilities': [1, 0], 'concat_sampling_scale': 2}) == [
        [4] * 4
    ]


def test_code_switching_names_the_source_that_a_worker_lacks(corpus):
    data = two_sources(corpus, is_code_switched=True, code_switched={'min_duration': 1, 'max_duration': 5})
    with pytest.raises(RankFailed, match=r'source \d has no utterance for rank 0'):
        run_ranks(1, batch_sizes, data, timeout=20)
