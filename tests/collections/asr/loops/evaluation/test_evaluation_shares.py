# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os

import pytest

from tests.collections.asr.ranks.layouts import one_set
from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.runs import assert_same_metrics, run_trainer, scored_by
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def mixed(corpus, **settings):
    sets = [corpus.tarred([4, 3]), corpus.tarred([6], start=7)]
    sources = [{key: one[key] for key in ('manifest_filepath', 'tarred_audio_filepaths')} for one in sets]
    return corpus.lhotse(
        0, manifest_filepath=None, input_cfg=[{'type': 'nemo_tarred', **one} for one in sources], **settings
    )


# 13 utterances each. In the second group the batches are random, so their metrics can't be compared.
LAYOUTS = {
    'plain': lambda corpus: corpus.plain(13),
    'tarred': lambda corpus: corpus.tarred([5, 5, 3]),
    'tarred-workers': lambda corpus: corpus.tarred([5, 5, 3], num_workers=2),
    'tarred-replicated': lambda corpus: corpus.tarred([6, 7], tarred_shard_strategy='replicate'),
    'bucketed': lambda corpus: corpus.bucketed([[3, 3], [7]]),
    'bucketed-adaptive': lambda corpus: corpus.bucketed([[3, 3], [7]], batch_size=1, bucketing_batch_size=[4, 2]),
    'lhotse': lambda corpus: corpus.lhotse(13),
    'lhotse-bucketed': lambda corpus: corpus.lhotse(13, use_bucketing=True, num_buckets=3),
    'lhotse-tarred': lambda corpus: corpus.tarred([6, 7], use_lhotse=True, num_workers=2),
}
SHUFFLED = {
    'plain': lambda corpus: corpus.plain(13, shuffle=True),
    'semi-sorted': lambda corpus: corpus.plain(13, use_semi_sorted_batching=True, drop_last=False),
    'tarred': lambda corpus: corpus.tarred([5, 5, 3], shuffle=True),
    'bucketed': lambda corpus: corpus.bucketed([[3], [3], [2], [5]], bucketing_strategy='fully_randomized'),
    'lhotse': lambda corpus: corpus.lhotse(13, shuffle=True, use_bucketing=True, num_buckets=3),
    'lhotse-mixed': lambda corpus: mixed(corpus, shuffle=True),
    'lhotse-few-streams': lambda corpus: mixed(corpus, max_open_streams=1),
}


def validate(world_size, data, kind='ctc', **trainer):
    # The limit is far above one pass. It ends a loader that would repeat.
    return run_ranks(
        world_size, run_trainer, kind, 'validate', {'limit_val_batches': 20, **trainer}, validation_ds=one_set(data)
    )


@pytest.mark.parametrize('layout', LAYOUTS)
def test_each_utterance_is_scored_once_as_in_one_process(corpus, layout):
    data = LAYOUTS[layout](corpus)
    runs, [reference] = validate(3, data), validate(1, data)
    assert scored_by(runs) == scored_by([reference]) == corpus.ids(13), 'not scored once each'
    assert_same_metrics(runs, reference)
    assert reference.metrics['val_utterances'] == 13


@pytest.mark.parametrize('layout', SHUFFLED)
def test_each_utterance_is_scored_once_in_a_random_order(corpus, layout):
    assert scored_by(validate(2, SHUFFLED[layout](corpus))) == corpus.ids(13)


@pytest.mark.parametrize('layout', ['plain', 'tarred', 'lhotse'])
def test_drop_last_drops_what_one_process_would(corpus, layout):
    assert scored_by(validate(2, LAYOUTS[layout](corpus) | {'drop_last': True})) == corpus.ids(12)


@pytest.mark.parametrize('limit', [1, 0.5])
def test_batch_limit_is_per_rank(corpus, limit):
    assert scored_by(validate(2, corpus.plain(13), limit_val_batches=limit)) == corpus.ids(8)


@pytest.mark.parametrize('shuffle', [False, True])
def test_plain_set_is_shared_without_the_distributed_sampler(corpus, shuffle):
    assert scored_by(validate(2, corpus.plain(13, shuffle=shuffle), use_distributed_sampler=False)) == corpus.ids(13)


def test_self_supervised_model_reads_its_shards_to_the_end(corpus):
    data = corpus.tarred([5, 5, 3], num_workers=3)
    assert scored_by(validate(1, data, 'ssl', limit_val_batches=1.0)) == corpus.ids(13)


def test_every_validation_of_a_fit_makes_one_pass(corpus):
    data = {'train_ds': corpus.plain(8), 'validation_ds': corpus.tarred([6, 7], use_lhotse=True, num_workers=1)}
    runs = run_ranks(2, run_trainer, 'ctc', 'fit', {'max_epochs': 2, 'num_sanity_val_steps': 1}, **data)
    assert scored_by(runs) == corpus.ids(13)


def test_sanity_check_that_ends_early_on_one_rank_leaves_the_order_shared(corpus):
    data = corpus.tarred([3, 3, 3, 2, 3], use_lhotse=True, shuffle=True, shuffle_buffer_size=1)
    settings = {'max_epochs': 2, 'num_sanity_val_steps': 2}
    runs = run_ranks(2, run_trainer, 'ctc', 'fit', settings, train_ds=corpus.plain(8), validation_ds=data)
    assert scored_by(runs) == corpus.ids(14)


def validate_own(data_by_rank):
    data = data_by_rank[int(os.environ['RANK'])]

    def arguments(model):
        return {'dataloaders': build('ctc', validation_ds=data).val_dataloader()}

    return run_trainer('ctc', 'validate', {'use_distributed_sampler': False}, arguments=arguments)


@pytest.mark.parametrize('layout', ['plain', 'lhotse', 'tarred'])
def test_ranks_with_data_of_their_own_score_all_of_it(corpus, layout):
    if layout == 'tarred':
        data = [corpus.tarred([9]), corpus.tarred([9], start=9)]
    else:
        data = [getattr(corpus, layout)(corpus.rows[start : start + 9]) for start in (0, 9)]
    assert scored_by(run_ranks(2, validate_own, data)) == corpus.ids(18)


def loaders_as_a_callback_sees_them(data):
    from lightning.pytorch.callbacks import LambdaCallback

    seen = []

    def look(trainer, model):
        seen.extend((loader.batch_size, len(loader.dataset)) for loader in trainer.val_dataloaders)

    run_trainer('ctc', 'validate', callbacks=[LambdaCallback(on_validation_end=look)], validation_ds=data)
    return seen


def test_trainer_still_shows_the_models_loaders(corpus):
    assert run_ranks(2, loaders_as_a_callback_sees_them, corpus.several(5, 3)) == [[(4, 5), (4, 3)]] * 2
