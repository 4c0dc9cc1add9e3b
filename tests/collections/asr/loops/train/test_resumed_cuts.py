# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finite Lhotse loaders across a resume, and across short epochs."""

import json

import pytest

from tests.collections.asr.loops.train.interruptions import (
    assert_covers_before_repeating,
    assert_finishes_the_epoch,
    assert_same_run,
    decoded_in,
    leg,
    whole_and_resumed,
)
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

SHUFFLED = {'shuffle': True, 'shuffle_buffer_size': 4}
BUCKETS = {'use_bucketing': True, 'num_buckets': 3, 'bucket_buffer_size': 6, 'num_cuts_for_bins_estimate': 8}
TARRED = {'use_lhotse': True, 'force_finite': True, **SHUFFLED}
LAYOUTS = {
    'buckets': (2, lambda corpus: corpus.lhotse(20, 2, num_workers=1, **SHUFFLED, **BUCKETS)),
    'augmented': (1, lambda corpus: corpus.lhotse(12, 2, clipping_enabled=True, truncate_duration=0.4, **SHUFFLED)),
    'tarred': (1, lambda corpus: corpus.tarred([3, 2, 4], 2, num_workers=2, shard_seed='randomized', **TARRED)),
}


@pytest.mark.parametrize('layout', LAYOUTS)
def test_lhotse_loader_resumes_with_the_same_batches_and_weights(corpus, tmp_path, layout):
    ranks, train = LAYOUTS[layout]
    assert_same_run(
        run_ranks(ranks, whole_and_resumed, tmp_path, train(corpus), [0.2, 0.4], trainer={'max_epochs': 2})
    )


@pytest.mark.parametrize('tarred', [False, True])
def test_resuming_decodes_nothing_that_it_skips(corpus, tmp_path, tarred):
    train = corpus.tarred([6, 6], 2, **TARRED) if tarred else corpus.lhotse(12, 2, **SHUFFLED)
    assert run_ranks(1, decoded_in, tmp_path, train, 4) == [4]


@pytest.mark.parametrize('settings', [SHUFFLED, SHUFFLED | BUCKETS], ids=['plain', 'buckets'])
def test_other_ranks_and_batch_sizes_finish_the_epoch(corpus, tmp_path, settings):
    layouts = [(1, {'batch_size': 3}, 2), (2, {'batch_size': 4}, 2), (1, {'batch_size': 5, 'num_workers': 1}, None)]
    assert_finishes_the_epoch(corpus.ids(43), tmp_path, corpus.lhotse(43, **settings), layouts)


@pytest.mark.parametrize('workers', [0, 2])
def test_short_epochs_go_on_through_the_manifest(corpus, tmp_path, workers):
    assert_covers_before_repeating(corpus.ids(20), tmp_path, corpus.lhotse(20, 2, num_workers=workers, **SHUFFLED))


def test_short_epochs_keep_the_batches_that_workers_have_prepared(corpus, tmp_path):
    train, trainer = corpus.tarred([10, 10], 2, num_workers=1, **TARRED), {'limit_train_batches': 2, 'max_epochs': 6}
    [run] = run_ranks(1, leg, tmp_path, train, trainer=trainer)
    assert sorted(run.utterances[:20]) == corpus.ids(20) and run.steps == 12


def test_short_epochs_of_unshuffled_data_start_again(corpus, tmp_path):
    [run] = run_ranks(1, leg, tmp_path, corpus.lhotse(12, 2), trainer={'limit_train_batches': 2, 'max_epochs': 2})
    assert run.in_epoch(0) == run.in_epoch(1)


def with_sharded_manifests(folder, corpus_rows, train):
    for number in range(12):
        rows = corpus_rows[2 * number :][:2]
        (folder / f'part_{number}.json').write_text(''.join(json.dumps(row) + '\n' for row in rows))
    train = train | {'manifest_filepath': f'{folder}/part_{{0..11}}.json'}
    return whole_and_resumed(folder, train, [0.5], trainer={'max_epochs': 3})


@pytest.mark.parametrize('seed', ['trng', 3])
def test_sharded_manifests_keep_their_order(corpus, tmp_path, seed):
    train = corpus.lhotse(0, 6, shard_seed=seed, **SHUFFLED)
    assert_same_run(run_ranks(1, with_sharded_manifests, tmp_path, corpus.rows, train))


def with_no_time_to_sample(folder, train):
    from nemo.core.loops.positions.lhotse import LhotseReader

    earlier = leg(folder, train, saves=[('batch', 4)], stop=True)
    LhotseReader.most_seconds_to_sample = 0
    return earlier, leg(folder, train, earlier.saves[0][0])


def test_pass_that_is_too_long_to_sample_again_goes_on_from_its_line(corpus, tmp_path):
    [(earlier, resumed)] = run_ranks(1, with_no_time_to_sample, tmp_path, corpus.lhotse(24, 2, **SHUFFLED))
    trained = earlier.utterances + resumed.utterances
    assert len(set(trained)) == len(trained) >= 24 - SHUFFLED['shuffle_buffer_size'] - 1
    assert len(resumed.warnings) == 1 and 'wait for the next pass' in resumed.warnings[0]
