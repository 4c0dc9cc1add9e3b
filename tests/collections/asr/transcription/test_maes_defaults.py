# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import check_each
from tests.collections.asr.transcription.kit import files_of, talkative, texts

pytestmark = pytest.mark.integration


def search(kind, files):
    beams = {'beam_size': 2}, {'beam_size': 2, 'maes_expansion_beta': 2}
    models = [talkative(kind, decoding={'strategy': 'maes', 'beam': beam}) for beam in beams]
    by_default, as_set = (texts(model.transcribe(files, verbose=False)) for model in models)
    assert by_default == as_set != ['']


def test_maes_runs_without_an_expansion_beta(corpus):
    check_each(search, ['rnnt', 'tdt'], files_of(corpus.rows[:1]))
