# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import shutil
from pathlib import Path

import pytest

from tests.collections.asr.fine_tuning.kit import check_each
from tests.collections.asr.transcription.kit import cut_short, files_of, talkative

pytestmark = pytest.mark.integration


def diarize(form, corpus):
    model, files = talkative('sortformer'), files_of(corpus.rows)
    options = {'include_tensor_outputs': True, 'verbose': False}
    if form == 'one name':
        for folder in 'ab':
            Path(folder).mkdir()
        inputs = [shutil.copy(files[0], 'a/same.wav'), shutil.copy(files[1], 'b/same.wav')]
        assert model.diarize(inputs, **options)[0] == model.diarize(files[:2], **options)[0], 'an input is missing'
        return
    bad = cut_short(files[0])
    rows = [corpus.rows[0] | {'audio_filepath': bad, 'offset': 0}, corpus.rows[1] | {'offset': 0.2, 'duration': 0.3}]
    inputs = [corpus.manifest(part) if form == 'manifest' else files_of(part) for part in (rows, rows[1:])]
    expected, expected_scores = model.diarize(inputs[1], **options)
    for settings in {'batch_size': 2}, {'on_bad_sample': 'skip'}:
        segments, scores = model.diarize(inputs[0], **settings, **options)
        assert segments == [[], *expected] and expected[0] and bad in segments[0].error
        assert scores[0].numel() == 0 and scores[1].equal(expected_scores[0])
    with pytest.raises(Exception, match=bad):
        model.diarize(inputs[0], batch_size=2, on_bad_sample='error', **options)


def test_files_of_one_name_each_get_a_result(corpus):
    check_each(diarize, ['one name'], corpus)


def test_damaged_file_keeps_its_place(corpus):
    check_each(diarize, ['files', 'manifest'], corpus)
