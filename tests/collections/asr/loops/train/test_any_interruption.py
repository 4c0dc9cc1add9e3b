# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Draws a loader, ranks, workers, accumulation and stops, and compares the run with an uninterrupted one."""

import os
import random

import pytest

from tests.collections.asr.loops.train.interruptions import assert_same_run, whole_and_resumed
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

NOISE = {'white_noise': {'prob': 0.5, 'min_level': -90, 'max_level': -80}, 'gain': {'prob': 0.5}}
KINDS = 'plain', 'semi-sorted', 'tarred', 'bucketed', 'lhotse', 'lhotse buckets', 'tarred lhotse', 'lhotse mix'


def draw_loader(rng, corpus, kind, ranks):
    workers = rng.choice([0, 0, 1, 2, 3])
    common = {'shuffle': rng.random() < 0.9, 'num_workers': workers, 'batch_size': rng.choice([2, 3, 4])}
    if workers and rng.random() < 0.4:
        common['persistent_workers'] = True
    rows = corpus.rows[: rng.randint(14, 26)]
    shards = [rng.randint(1, 6) for _ in range(rng.randint(2 * ranks, 7))]
    if kind in ('plain', 'semi-sorted', 'lhotse', 'lhotse buckets') and rng.random() < 0.3:
        missing = [
            row | {'audio_filepath': row['audio_filepath'] + '.gone', 'sampling_rate': 8000} for row in rows[:4]
        ]
        rows, common = rows[:5] + missing + rows[5:], common | {'max_bad_fraction': 1, 'on_bad_sample': 'skip'}
    if 'lhotse' not in kind and not workers and rng.random() < 0.4:
        common['augmentor'] = NOISE
    if kind in ('plain', 'semi-sorted'):
        return corpus.plain(rows, use_semi_sorted_batching=kind != 'plain', drop_last=rng.random() < 0.2, **common)
    if kind == 'tarred':
        return corpus.tarred(shards, shuffle_n=8, **common)
    if kind == 'bucketed':
        sizes = {'batch_size': 1, 'bucketing_batch_size': [3, 2]} if rng.random() < 0.5 else {}
        strategy = rng.choice(['fixed_order', 'synced_randomized', 'fully_randomized'])
        return corpus.bucketed(
            [shards[:3], shards[::-1][:4]], shuffle_n=8, bucketing_strategy=strategy, **common | sizes
        )
    common |= {'shard_seed': rng.choice(['trng', 'randomized', 3]), 'shuffle_buffer_size': rng.choice([4, 100])}
    if kind == 'tarred lhotse':
        return corpus.tarred(shards[:4], use_lhotse=True, force_finite=True, **common)
    if kind == 'lhotse mix':
        manifests = [[corpus.manifest(rows[:6])], [corpus.manifest(rows[6:])]]
        return corpus.lhotse(rows, force_finite=True, **common) | {'manifest_filepath': manifests}
    if kind == 'lhotse buckets':
        common |= {'use_bucketing': True, 'num_buckets': 3, 'bucket_buffer_size': 6, 'num_cuts_for_bins_estimate': 8}
    return corpus.lhotse(rows, **common)


@pytest.mark.parametrize('draw', range(int(os.environ.get('RESUME_DRAWS', len(KINDS)))))
def test_interrupted_run_is_the_same_run(corpus, tmp_path, draw):
    rng = random.Random(draw)
    ranks, kind = rng.choice([1, 2]), KINDS[draw % len(KINDS)]
    train = draw_loader(rng, corpus, kind, ranks)
    trainer = {'max_epochs': 3, 'accumulate_grad_batches': rng.choice([1, 1, 2, 3])}
    if rng.random() < 0.3 and (train['shuffle'] or kind != 'tarred lhotse'):
        trainer |= {'limit_train_batches': rng.choice([2, 3, 5]), 'max_epochs': 5}
    settings = {'trainer': trainer, 'seed': rng.choice([None, 1])}
    if rng.random() < 0.6:
        workers = rng.choice([{}, {}, {'num_workers': 1, 'persistent_workers': True}])
        settings['validation_ds'] = corpus.plain(3, **workers)
        trainer['num_sanity_val_steps'] = rng.choice([0, 1])
        if rng.random() < 0.5:
            trainer |= {'val_check_interval': 2, 'check_val_every_n_epoch': None}
    picks = [rng.random() * 0.7 for _ in range(rng.randint(1, 3))]
    print(ranks, kind, train, settings, picks)
    assert_same_run(run_ranks(ranks, whole_and_resumed, tmp_path, train, picks, **settings))
