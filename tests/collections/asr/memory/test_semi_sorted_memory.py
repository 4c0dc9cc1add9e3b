# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import sys

import pytest

pytestmark = pytest.mark.unit


def start_an_epoch(count):
    from nemo.collections.asr.parts.utils.asr_batching import SemiSortBatchSampler

    sampler = SemiSortBatchSampler(0, 1, [1 + n % 97 for n in range(count)], 4, randomization_factor=0)
    next(iter(sampler))
    before = sys.getallocatedblocks()
    batches = iter(sampler)
    first = next(batches)
    objects = sys.getallocatedblocks() - before
    return objects, [batch.tolist() for batch in (first, *batches)]


def test_an_epoch_holds_no_object_for_each_batch():
    objects, batches = start_an_epoch(20_001)
    assert objects < 500, f'{objects} objects for 5,001 batches'
    assert sorted(map(len, batches)) == [1] + [4] * 5000
    assert sorted(index for batch in batches for index in batch) == list(range(20_001))
