# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.runs import assert_same_metrics, run_trainer
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def test_two_ranks_report_what_one_process_does(corpus):
    data = corpus.lhotse(8)
    [reference] = run_ranks(1, run_trainer, 'transformer', 'validate', validation_ds=data)
    assert_same_metrics(run_ranks(2, run_trainer, 'transformer', 'validate', validation_ds=data), reference)
    assert reference.metrics['val_WER'] > 0


def test_testing_logs_each_set(corpus):
    [run] = run_ranks(1, run_trainer, 'transformer', 'test', test_ds=corpus.several(4, 6, use_lhotse=True))
    [first] = run_ranks(1, run_trainer, 'transformer', 'validate', validation_ds=corpus.lhotse(4))
    assert run.metrics['test_loss'] == run.metrics['set0_test_loss'] == pytest.approx(first.metrics['val_loss'])
    assert run.metrics['set1_test_loss'] != run.metrics['set0_test_loss']
