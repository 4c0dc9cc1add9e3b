# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.runs import run_trainer, trained_on
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
_BUCKETS = {'use_bucketing': True, 'num_buckets': 3, 'concurrent_bucketing': True, 'bucket_buffer_size': 20}


def fit(data, epochs=2, **trainer):
    return run_ranks(
        2, run_trainer, 'ctc', 'fit', {'max_epochs': epochs, 'limit_val_batches': 0, **trainer}, train_ds=data
    )


def mixed(corpus, **settings):
    sources = [{'type': 'nemo', 'manifest_filepath': corpus.manifest(corpus.rows[n::2])} for n in (0, 1)]
    return corpus.lhotse(0, manifest_filepath=None, input_cfg=sources, shuffle=True, **settings)


@pytest.mark.parametrize('layout', ['batches', 'buckets', 'mixed'])
def test_each_epoch_has_every_utterance_in_a_new_order(corpus, layout):
    data = {
        'batches': corpus.lhotse(48, shuffle=True),
        'buckets': corpus.lhotse(48, shuffle=True, **_BUCKETS),
        'mixed': mixed(corpus, force_finite=True, num_cuts_for_bins_estimate=12, **_BUCKETS),
    }[layout]
    runs = fit(data)
    for epoch in (0, 1):
        assert sorted(set(trained_on(runs, epoch))) == corpus.ids(48), 'utterances were lost'
        assert len(trained_on(runs, epoch)) <= 49  # Lhotse repeats a last cut that is left for two ranks
    assert runs[0].epochs[0] != runs[0].epochs[1]


def test_ranks_share_an_endless_stream_too(corpus):
    fed = trained_on(fit(mixed(corpus, shuffle_buffer_size=4), epochs=1, limit_train_batches=2), 0)
    assert len(set(fed)) == 16


@pytest.mark.parametrize(('shard_seed', 'alike'), [('trng', False), (7, True)])
def test_only_a_numeric_seed_repeats_a_run(corpus, shard_seed, alike):
    first, second = (fit(corpus.lhotse(24, shuffle=True, shard_seed=shard_seed), epochs=1) for _ in range(2))
    assert (first[0].epochs == second[0].epochs) == alike
