# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.runs import run_trainer, scored_by, trained_on
from tests.multirank import RankFailed, run_ranks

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


def without_parts(base):
    return type('Custom', (base,), {'_trainer_parts': ()})


def fit_without_agreed_epochs(data):
    return run_trainer('ctc', 'fit', {'limit_val_batches': 0}, train_ds=data, subclass=without_parts).steps


def test_shares_stay_even_in_a_loop_that_needs_that(corpus, capsys):
    assert run_ranks(2, fit_without_agreed_epochs, corpus.tarred([8, 8, 8])) == [2, 2]
    assert "2 ranks can't share 3 shards evenly, so 1 are left out" in capsys.readouterr().out
    with pytest.raises(RankFailed, match="2 ranks can't share 1 shards evenly"):
        run_ranks(2, fit_without_agreed_epochs, corpus.tarred([8]))


def steps_and_schedule(data):
    from lightning.pytorch.callbacks import LambdaCallback

    planned = []
    look = LambdaCallback(on_train_end=lambda _, model: planned.append(model.lr_schedulers().max_steps))
    optim = {'sched': {'name': 'CosineAnnealing', 'warmup_steps': 1}}
    run = run_trainer('ctc', 'fit', {'max_epochs': 2, 'limit_val_batches': 0}, [look], train_ds=data, optim=optim)
    return run.steps, *planned


@pytest.mark.parametrize(('sizes', 'steps'), [([8, 8, 8], 8), ([8], 4), ([8, 8], 4)])
def test_schedule_lasts_as_long_as_the_fullest_rank(corpus, sizes, steps):
    assert run_ranks(2, steps_and_schedule, corpus.tarred(sizes)) == [(steps, steps)] * 2


def test_schedule_that_ends_too_early_is_reported(corpus, capsys):
    assert run_ranks(2, steps_and_schedule, corpus.tarred([20, 4])) == [(10, 6)] * 2
    assert 'will end after 6 steps, and this run after about 10' in capsys.readouterr().out
