# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import json
import os
from pathlib import Path

import numpy as np
import pytest

from tests.collections.asr import tone_corpus
from tests.collections.asr.fine_tuning.kit import check_each
from tests.collections.asr.ranks import models as families
from tests.collections.asr.transcription.kit import files_of, heard_by, talkative

pytestmark = pytest.mark.integration


def write(name, rows):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(''.join(json.dumps(row) + '\n' for row in rows))
    return name


def classifier():
    from omegaconf import OmegaConf

    from nemo.collections.asr.models import EncDecClassificationModel

    config = OmegaConf.create(families._config('label'))
    config.train_ds = {'manifest_filepath': None, 'labels': config.labels, 'sample_rate': tone_corpus.SAMPLE_RATE}
    config.train_ds.shuffle = False
    return EncDecClassificationModel(config)


def hear_alike(kind, rows):
    model = classifier() if kind == 'classifier' else talkative(kind)
    near = [row | {'audio_filepath': os.path.relpath(row['audio_filepath'], 'lists')} for row in rows]
    forms = [
        [write('lists/a.jsonl', rows[:1]), write('lists/b.jsonl', rows[1:])],
        [write('lists/a.json', rows[:2]), *files_of(rows[2:])],
        write('lists/near.json', near),
    ]
    with heard_by(model) as expected:
        model.transcribe(files_of(rows))
    for inputs in forms:
        with heard_by(model) as heard:
            results = model.transcribe(inputs)
        assert len(results) == len(rows), 'a manifest was ignored'
        for got, wanted in zip(heard, expected, strict=True):
            np.testing.assert_array_equal(got, wanted)


def test_rows_are_heard_as_their_files_are(corpus):
    check_each(hear_alike, ['ctc', 'rnnt_char', 'canary', 'classifier'], corpus.rows[:3])


def chunk(rows):
    model = talkative('canary')
    object.__setattr__(model, 'timestamps_asr_model', talkative('ctc'))  # which turns chunking on
    assert len(model.transcribe([write('lists/all.json', rows)], verbose=False)) == len(rows)


def test_list_of_one_manifest_is_not_taken_for_one_recording(corpus):
    check_each(chunk, [corpus.rows[:3]])
