# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os

import numpy as np
import pytest

from tests.collections.asr.ranks.runs import run_trainer, trained_on
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def fit(data):
    np.random.seed(int(os.environ['RANK']))  # as in any run that isn't seeded
    return run_trainer('ctc', 'fit', {'max_epochs': 2, 'limit_val_batches': 0}, train_ds=data)


def test_each_epoch_has_every_utterance_in_new_batches(corpus):
    runs = run_ranks(
        2,
        fit,
        corpus.plain(48, shuffle=True, use_semi_sorted_batching=True, drop_last=False, randomization_factor=0.5),
    )
    for epoch in (0, 1):
        assert sorted(trained_on(runs, epoch)) == corpus.ids(48), 'utterances were lost'
    assert sorted(runs[0].epochs[0]) != sorted(runs[0].epochs[1])
