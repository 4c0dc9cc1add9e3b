# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A stream that has no position to go back to gets a new order in each job."""

import pytest

from tests.collections.asr.loops.train.interruptions import leg
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

LHOTSE = {'use_lhotse': True, 'shuffle': True, 'shuffle_buffer_size': 4}


def mixed(corpus, **settings):
    sets = [corpus.tarred([2] * 8, start=start) for start in (0, 16)]
    paths = {key: [one[key] for one in sets] for key in ('manifest_filepath', 'tarred_audio_filepaths')}
    return sets[0] | paths | {'batch_size': 2, 'shuffle': True, 'shuffle_n': 8, **settings}


def listed(corpus, **settings):
    manifests = [[corpus.manifest(corpus.rows[start : start + 24])] for start in (0, 24)]
    return corpus.plain(0, 2, **LHOTSE | settings) | {'manifest_filepath': manifests}


SWITCHED = {'min_duration': 0.1, 'max_duration': 20, 'pause_start': 0, 'seed': 5, 'infinity_mode': True}
STREAMS = {
    'number': lambda corpus: corpus.tarred([4] * 10, 2, shard_seed=0, **LHOTSE),
    'randomized': lambda corpus: corpus.tarred([4] * 10, 2, shard_seed='randomized', **LHOTSE),
    'randomized-in-a-worker': lambda corpus: corpus.tarred(
        [4] * 10, 2, shard_seed='randomized', num_workers=1, **LHOTSE
    ),
    'manifests': lambda corpus: listed(corpus, shard_seed=0),
    'concatenated': lambda corpus: mixed(
        corpus, is_concat=True, concat_sampling_technique='temperature', concat_sampling_seed=5, num_workers=1
    ),
    'code-switched': lambda corpus: mixed(corpus, is_code_switched=True, code_switched=SWITCHED, num_workers=1),
}


def three_jobs(folder, train):
    """The batches of each, and of the second if it is started again."""
    jobs, paths, settings = [], [None], {'trainer': {'limit_train_batches': 12}, 'stop': True, 'seed': 1}
    for step in (3, 6, 9):
        jobs.append(leg(folder, train, paths[-1], [('batch', step)], **settings))
        paths.append(jobs[-1].saves[0][0])
    return [job.batches for job in (*jobs, leg(f'{folder}/again', train, paths[1], [('batch', 6)], **settings))]


@pytest.mark.parametrize('stream', STREAMS)
def test_each_job_has_a_new_order_that_follows_from_the_seed_and_the_step(corpus, tmp_path, stream):
    [(first, second, third, second_again)] = run_ranks(1, three_jobs, tmp_path, STREAMS[stream](corpus))
    assert first != second != third != first, 'a job replays the data of an earlier one'
    assert second_again == second


def in_short_epochs(folder, train):
    settings = {'trainer': {'limit_train_batches': 2, 'max_epochs': 6}}
    earlier = leg(folder, train, saves=[('epoch', 6)], stop=True, **settings)
    return earlier.utterances + leg(folder, train, earlier.saves[0][0], **settings).utterances


def test_epochs_and_jobs_go_on_through_a_list_of_manifests(corpus, tmp_path):
    [trained] = run_ranks(1, in_short_epochs, tmp_path, listed(corpus, shard_seed=0))
    assert len(set(trained)) == len(trained) == 24


def test_short_epochs_go_on_through_concatenated_shards(corpus, tmp_path):
    train = mixed(corpus, is_concat=True, concat_sampling_technique='round-robin')
    [run] = run_ranks(1, leg, tmp_path, train, trainer={'limit_train_batches': 3, 'max_epochs': 6})
    assert sorted(run.utterances[:32]) == corpus.ids(32) and run.steps == 18


def test_unshuffled_stream_says_that_it_starts_again(corpus, tmp_path):
    train, settings = corpus.tarred([4, 4], 2, use_lhotse=True), {'trainer': {'limit_train_batches': 3}}
    [earlier] = run_ranks(1, leg, tmp_path, train, saves=[('batch', 1)], stop=True, **settings)
    [resumed] = run_ranks(1, leg, tmp_path, train, earlier.saves[0][0], **settings)
    assert any("isn't shuffled" in warning for warning in resumed.warnings)
