# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Seeded draws of world size, data, loader and model. RANK_DRAWS=200 runs more of them."""

import os
import random

import pytest

from tests.collections.asr.ranks.layouts import one_set
from tests.collections.asr.ranks.runs import assert_same_metrics, run_trainer, scored_by, trained_on
from tests.multirank import run_ranks
from tests.multirank.collectives import recorded_collectives

pytestmark = pytest.mark.integration


def split(size, rng, most):
    cuts = sorted(rng.sample(range(1, size), rng.randrange(min(size, most))))
    return [end - start for start, end in zip([0, *cuts], [*cuts, size], strict=True)]


def draw(seed, corpus):
    rng = random.Random(seed)
    world_size, batch_size = rng.randint(1, 4), rng.randint(1, 6)
    size = rng.choice([rng.randint(1, 4), rng.randint(5, 20), rng.randint(5, 20)])
    loader = rng.choice(['plain', 'tarred', 'bucketed', 'lhotse', 'lhotse-bucketed', 'lhotse-tarred'])
    kinds = ['ctc', 'citrinet', 'rnnt', 'tdt', 'hybrid'] + (['prompt', 'canary'] if 'lhotse' in loader else [])
    settings = {'batch_size': batch_size, 'num_workers': rng.choice([0, 0, 0, 2])}
    if loader == 'plain':
        data = corpus.plain(size, **settings)
    elif loader == 'bucketed':
        data = corpus.bucketed([split(bucket, rng, 3) for bucket in split(size, rng, 3)], **settings)
    elif 'tarred' in loader:
        data = corpus.tarred(split(size, rng, 5), use_lhotse='lhotse' in loader, **settings)
    else:
        buckets = {'use_bucketing': True, 'num_buckets': 2, 'bucket_duration_bins': [1.0]}
        data = corpus.lhotse(size, **settings, **(buckets if 'bucketed' in loader else {}))
    return world_size, size, rng.choice(kinds), data


def validate_then_fit(kind, data):
    default = {'use_distributed_sampler': True}
    with recorded_collectives() as collectives:
        validated = run_trainer(kind, 'validate', default, validation_ds=one_set(data))
        finite = {'force_finite': True} if data.get('use_lhotse') else {}
        fitted = run_trainer(
            kind, 'fit', default, train_ds=data | finite | {'shuffle': True}, validation_ds=one_set(data)
        )
    return validated, fitted, collectives


@pytest.mark.parametrize('seed', range(int(os.environ.get('RANK_DRAWS', 5))))
def test_any_run_finishes_with_the_numbers_of_one_process(corpus, seed):
    world_size, size, kind, data = draw(seed, corpus)
    print(f'{world_size} ranks, {size} utterances, {kind}, {data}')
    validated, fitted, collectives = zip(*run_ranks(world_size, validate_then_fit, kind, data), strict=True)
    assert all(sequence == collectives[0] for sequence in collectives)
    assert scored_by(validated) == scored_by(fitted) == corpus.ids(size)
    assert_same_metrics(validated, run_ranks(1, run_trainer, kind, 'validate', validation_ds=one_set(data))[0])
    assert sorted(set(trained_on(fitted, 0))) == corpus.ids(size)
    assert {(run.weights, *run.validated_at) for run in fitted} == {(fitted[0].weights, fitted[0].steps)}
