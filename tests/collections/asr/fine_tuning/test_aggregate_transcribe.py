# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each, letter_tokenizer

pytestmark = pytest.mark.integration


def transcribe_files(kind, files, manifest):
    langs = {lang: {'dir': letter_tokenizer(lang), 'type': 'bpe'} for lang in ('en', 'de')}
    model = build(kind, tokenizer={'type': 'agg', 'langs': langs}, validation_ds={'defer_setup': True})
    of_files, of_manifest = (
        [one.text for one in model.transcribe(audio, verbose=False)] for audio in (files, manifest)
    )
    assert len(of_files) == 2 and of_files == of_manifest


def test_files_need_no_language(corpus):
    rows = corpus.rows[:2]
    check_each(transcribe_files, ['ctc', 'rnnt'], [row['audio_filepath'] for row in rows], corpus.manifest(rows))
