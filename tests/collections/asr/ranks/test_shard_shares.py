# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.runs import run_trainer, scored_by, trained_on
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    ('world_size', 'sizes', 'kind', 'settings'),
    [
        (2, [4, 4, 4], 'ctc', {}),
        (3, [12], 'ctc', {}),
        (2, [4, 4, 4], 'label', {}),
        (3, [8, 4], 'ctc', {'shard_manifests': True}),
    ],
    ids=['odd-shard', 'one-shard', 'label', 'sharded-manifests'],
)
def test_every_shard_is_trained_on_and_scored(corpus, world_size, sizes, kind, settings):
    data = corpus.tarred(sizes, **settings)
    runs = run_ranks(world_size, run_trainer, kind, 'fit', train_ds=data, validation_ds=data)
    assert sorted(set(trained_on(runs, 0))) == corpus.ids(12), 'utterances were lost'
    assert scored_by(runs) == corpus.ids(12)


def test_every_shard_of_every_bucket_is_trained_on(corpus):
    data = corpus.bucketed([[3, 3, 3], [5]], batch_size=1, bucketing_batch_size=[4, 2])
    runs = run_ranks(2, run_trainer, 'ctc', 'fit', train_ds=data, validation_ds=corpus.plain(4))
    assert sorted(set(trained_on(runs, 0))) == corpus.ids(14)
    assert runs[0].validated_at == [runs[0].steps]
