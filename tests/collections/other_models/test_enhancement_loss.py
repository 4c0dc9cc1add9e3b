# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.other_models.corpus import data_set
from tests.collections.other_models.runs import run
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def test_every_rank_logs_the_loss_of_the_whole_set(rows):
    data = data_set('masking', rows[:4], batch_size=1)
    alone = run_ranks(1, run, 'masking', None, data)[0]
    for rank in run_ranks(2, run, 'masking', None, data):
        assert rank.metrics['val_loss'] == pytest.approx(alone.metrics['val_loss']), "the loss is the rank's own"
