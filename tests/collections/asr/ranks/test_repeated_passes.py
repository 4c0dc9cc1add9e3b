# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.runs import run_trainer, trained_on
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def test_concatenation_has_all_its_data_in_every_epoch(corpus):
    halves = [corpus.manifest(corpus.rows[start : start + 8]) for start in (0, 8)]
    data = corpus.plain(0, is_concat=True, concat_sampling_technique='round-robin') | {'manifest_filepath': halves}
    settings = {'max_epochs': 2, 'limit_val_batches': 0, 'limit_train_batches': 2}
    runs = run_ranks(2, run_trainer, 'ctc', 'fit', settings, train_ds=data)
    assert sorted(trained_on(runs, 0)) == sorted(trained_on(runs, 1)) == corpus.ids(16), 'utterances were lost'


def sources_in_two_passes(manifests):
    from nemo.collections.asr.data.audio_to_text import AudioToCharDataset
    from nemo.collections.common.data.dataset import CodeSwitchedDataset

    sources = [AudioToCharDataset(manifest, list(' abcdefghijklmnopqrstuvwxyz'), 8000) for manifest in manifests]
    dataset = CodeSwitchedDataset(sources, min_duration=1, max_duration=5, sample_rate=8000, world_size=2)
    sizes = []
    for _ in range(2):
        next(iter(dataset))
        sizes.append([len(dataset.datasets[language]) for language in dataset.langs])
    return sizes


def test_code_switching_keeps_its_share_of_each_language(corpus):
    manifests = [corpus.manifest(corpus.rows[start : start + 8]) for start in (0, 8)]
    assert run_ranks(1, sources_in_two_passes, manifests) == [[[4, 4], [4, 4]]], 'utterances were lost'
