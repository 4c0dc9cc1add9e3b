# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import check_each
from tests.collections.asr.transcription.kit import files_of, talkative

pytestmark = pytest.mark.integration


def switch(kind, files):
    from nemo.collections.asr.parts.mixins import TranscribeConfig

    model = talkative(kind)

    def has_timestamps(**options):
        (result,) = model.transcribe(files, return_hypotheses=True, verbose=False, **options)
        assert result.length > 0, 'the whole hypothesis was asked for'
        return isinstance(result.timestamp, dict)

    decoding = model.decoding
    assert not has_timestamps(timestamps=False)
    assert kind == 'hybrid' or model.decoding is decoding  # with whatever the user has set on it
    found = [has_timestamps(timestamps=option) for option in (True, None, False, None)]
    assert found == [True, True, False, False], 'timestamps=False did nothing'
    for option in True, False:
        assert (
            has_timestamps(override_config=TranscribeConfig(return_hypotheses=True, timestamps=option, num_workers=0))
            == option
        )


def test_false_undoes_true(corpus):
    check_each(switch, ['ctc', 'rnnt', 'tdt', 'hybrid'], files_of(corpus.rows[:1]))
