# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Uneven ranks on a GPU, where an unmatched collective waits for ever."""

import os

import pytest
import torch

from tests.collections.asr.ranks.nccl import ONE_GPU_A_NODE, run_nodes
from tests.collections.asr.ranks.runs import assert_same_metrics, run_trainer, scored_by, trained_on

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU')]
SIZE = 13
CASES = {
    'rnnt, fused, Lhotse': ('rnnt', lambda corpus: corpus.lhotse(SIZE), {}),
    'tdt, odd shards': ('tdt', lambda corpus: corpus.tarred([7, 2, 4], 2), {}),
    'ctc, plain': ('ctc', lambda corpus: corpus.plain(SIZE), {}),
    'hybrid, a rank without shards': ('hybrid', lambda corpus: corpus.tarred([SIZE]), {}),
    'ctc, SyncBatchNorm': ('ctc', lambda corpus: corpus.tarred([10, 3], 2), {'sync_batchnorm': True}),
    'rnnt, bf16': ('rnnt', lambda corpus: corpus.tarred([10, 3], 2), {'precision': 'bf16-mixed'}),
    'canary, Lhotse': ('canary', lambda corpus: corpus.lhotse(SIZE), {}),
}


def validate_then_fit(cases):
    results = {}
    for name, (kind, data, settings) in cases.items():
        settings = ONE_GPU_A_NODE | {'num_nodes': int(os.environ['WORLD_SIZE']), 'strategy': 'ddp'} | settings
        validated = run_trainer(kind, 'validate', settings, validation_ds=data)
        fitted = run_trainer(kind, 'fit', settings, train_ds=data | {'shuffle': True}, validation_ds=data)
        results[name] = validated, fitted, torch.distributed.get_backend()
    return results


@pytest.fixture(scope='module')
def outcomes(corpus, tmp_path_factory):
    cases = {name: (kind, layout(corpus), settings) for name, (kind, layout, settings) in CASES.items()}
    return {size: run_nodes(size, tmp_path_factory.mktemp('nodes'), validate_then_fit, cases) for size in (1, 2)}


@pytest.mark.parametrize('name', CASES)
def test_uneven_ranks_finish_with_the_numbers_of_one(corpus, outcomes, name):
    validated, fitted, backends = zip(*(node[name] for node in outcomes[2]), strict=True)
    assert backends == ('nccl', 'nccl')
    assert scored_by(validated) == scored_by(fitted) == corpus.ids(SIZE)
    assert_same_metrics(validated, outcomes[1][0][name][0])
    assert sorted(set(trained_on(fitted, 0))) == corpus.ids(SIZE)
    assert fitted[0].weights == fitted[1].weights
