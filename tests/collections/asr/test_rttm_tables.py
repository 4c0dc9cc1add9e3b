# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from nemo.collections.asr.parts.utils import vad_utils

pytestmark = pytest.mark.unit


@pytest.fixture
def rttm(tmp_path):
    (path := tmp_path / 'a.rttm').write_text('SPEAKER a 1 0.5 2.0 <NA> <NA> speech <NA> <NA>\n')
    return str(path)


def test_rttm_file_is_read(rttm):
    assert vad_utils.load_rttm_file(rttm)['end'].tolist() == [2.5]
    assert vad_utils.extract_labels(rttm, [0, 1, 2, 3]) == [0, 1, 1, 0]
