# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""NeMo's own tarred datasets across a resume, and across short epochs."""

import pytest

from tests.collections.asr.loops.train.interruptions import (
    assert_covers_before_repeating,
    assert_same_run,
    decoded_in,
    leg,
    whole_and_resumed,
)
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

LAYOUTS = {
    'workers': (1, lambda corpus: corpus.tarred([5, 3, 6, 2, 4], 2, shuffle=True, num_workers=3)),
    'uneven ranks': (2, lambda corpus: corpus.tarred([1, 1, 5, 4], 2, shuffle=True)),
    'buckets': (
        1,
        lambda corpus: corpus.bucketed([[3, 4], [2, 5]], 3, shuffle=True, bucketing_strategy='fully_randomized'),
    ),
}


@pytest.mark.parametrize('layout', LAYOUTS)
def test_tarred_loader_resumes_with_the_same_batches_and_weights(corpus, tmp_path, layout):
    ranks, train = LAYOUTS[layout]
    assert_same_run(
        run_ranks(ranks, whole_and_resumed, tmp_path, train(corpus), [0.2, 0.2], trainer={'max_epochs': 2})
    )


def test_resuming_decodes_nothing_that_it_skips(corpus, tmp_path):
    assert run_ranks(1, decoded_in, tmp_path, corpus.tarred([6, 6], 2, shuffle=True), 4) == [4]


def with_other_workers(folder, train):
    earlier = leg(folder, train, saves=[('batch', 2)], stop=True)
    return leg(folder, train | {'num_workers': 1}, earlier.saves[0][0])


def test_other_workers_get_a_new_order_and_one_warning(corpus, tmp_path):
    [resumed] = run_ranks(1, with_other_workers, tmp_path, corpus.tarred([4, 4, 4], 2, shuffle=True))
    assert resumed.steps == 6
    assert len(resumed.warnings) == 1 and 'new order' in resumed.warnings[0]


@pytest.mark.parametrize('workers', [{}, {'num_workers': 2}, {'num_workers': 2, 'persistent_workers': True}])
def test_short_epochs_go_on_through_the_shards(corpus, tmp_path, workers):
    assert_covers_before_repeating(corpus.ids(20), tmp_path, corpus.tarred([10, 10], 2, shuffle=True, **workers))
