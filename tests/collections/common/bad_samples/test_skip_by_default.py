# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.bad_data.clips import LOADERS, data_set, good_clips, milliseconds
from tests.collections.asr.bad_data.runs import faulty_rows, run
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


@pytest.mark.parametrize('loader', LOADERS)
def test_training_skips_unless_told_not_to(tmp_path, loader):
    good, faults = good_clips(tmp_path, 2), faulty_rows(tmp_path)
    [found] = run_ranks(1, run, data_set(loader, tmp_path, [faults['garbage'][0], faults['number'][0], *good]))
    assert not found.error, f'the run ended: {found.error}'
    assert found.lengths == milliseconds(good) and found.named() == ['garbage', 'number']
