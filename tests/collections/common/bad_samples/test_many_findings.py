# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Findings may be as many as the rows, and come again in every epoch."""

import pytest

from tests.collections.asr.bad_data.clips import data_set, good_clips
from tests.collections.asr.bad_data.runs import missing_rows, run
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
ROWS = 6000


def held_for_suspects():
    """The bytes that the rank keeps for each row, and the size of its temporary file after a pass."""
    import glob
    import os
    import tempfile
    import tracemalloc

    from nemo.collections.common.data.bad_samples.counts import DECODED, Sample
    from nemo.collections.common.data.bad_samples.policy import SampleGuard
    from nemo.collections.common.data.bad_samples.report import Report

    guard, report, sizes = SampleGuard({'on_bad_sample': 'skip'}), Report('.'), []
    guard.ledger.listen()
    tracemalloc.start()
    for _ in range(2):
        for line in range(ROWS):
            guard.suspects(Sample('train.json', line, f'/data/{line}.wav'), 'shorter than its manifest says', DECODED)
            if line % 100 == 99:
                report.add(guard.ledger.collect(), 'train')
        sizes.append(sum(map(os.path.getsize, glob.glob(f'{tempfile.gettempdir()}/nemo-samples-*'))))
    with open('bad_samples.jsonl') as file:
        return tracemalloc.get_traced_memory()[0] / ROWS, max(sizes), sum(1 for _ in file)


def test_suspects_are_listed_once_in_little_memory_and_disk():
    [(held, on_disk, listed)] = run_ranks(1, held_for_suspects)
    assert held < 64 and on_disk < 2**17 and listed == ROWS


def keys_by_epoch(data):
    import torch
    from lightning.pytorch.callbacks import LambdaCallback

    keys = []

    def count(trainer, _):
        trainer.strategy.barrier()
        keys.append(torch.distributed.distributed_c10d._get_default_store().num_keys())

    return run(data, callbacks=[LambdaCallback(on_train_epoch_end=count)], max_epochs=3).metrics, keys


def test_skipped_row_is_announced_once_and_counted_in_each_epoch(tmp_path):
    rows = good_clips(tmp_path, 2) + missing_rows(tmp_path, 60)
    for metrics, keys in run_ranks(2, keys_by_epoch, data_set('lhotse', tmp_path, rows, on_bad_sample='skip')):
        assert metrics['train_skipped'] == 60
        assert keys[2] - keys[1] < 30
