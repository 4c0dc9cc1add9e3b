# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
LAYOUTS = ['plain', 'tarred', 'bucketed']
LAYOUTS += ['semi-sorted', 'concatenated', 'lhotse', 'lhotse-tarred']


def layouts(corpus):
    """Training sets of 16 utterances whose order is the same in every run."""
    halves = [corpus.manifest(corpus.rows[start : start + 8]) for start in (0, 8)]
    concat = {'is_concat': True, 'concat_sampling_technique': 'round-robin', 'concat_shuffle': False}
    return {
        'plain': corpus.plain(16),
        'semi-sorted': corpus.plain(16, use_semi_sorted_batching=True, drop_last=False),
        'concatenated': corpus.plain(0, **concat) | {'manifest_filepath': halves},
        'tarred': corpus.tarred([8, 8]),
        'bucketed': corpus.bucketed([[4, 4], [4, 4]], bucketing_strategy='fully_randomized'),
        'lhotse': corpus.lhotse(16, shuffle=True, shard_seed=3),
        'lhotse-tarred': corpus.tarred([4] * 4, use_lhotse=True, shuffle=True, shard_seed='randomized', num_workers=1),
    }


def fit(*args, **kwargs):
    from tests.collections.asr.ranks import launches

    return launches.fit(*args, **kwargs)


def assert_fed_as_under_ddp(start_method, kind, **config):
    [late], [expected, _] = run_ranks(1, fit, start_method, kind, **config), run_ranks(2, fit, None, kind, **config)
    assert late == expected, 'the ranks were fed other data than under ddp'
    assert expected[0]['train'] != expected[1]['train']


@pytest.mark.parametrize('layout', LAYOUTS)
def test_forked_ranks_are_fed_as_under_ddp(corpus, layout):
    validation = corpus.several(8, 8, use_lhotse='lhotse' in layout)
    assert_fed_as_under_ddp('fork', 'ctc', train_ds=layouts(corpus)[layout], validation_ds=validation)


def test_model_that_keeps_no_data_config(corpus):
    assert_fed_as_under_ddp('fork', 'label', train_ds=corpus.tarred([8, 8]), validation_ds=corpus.tarred([4, 4]))


def test_loader_that_is_passed_to_fit(corpus):
    assert_fed_as_under_ddp('fork', 'ctc', pass_loader=True, train_ds=corpus.tarred([8, 8]))
