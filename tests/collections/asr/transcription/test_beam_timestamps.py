# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import check_each
from tests.collections.asr.transcription.kit import files_of, talkative

pytestmark = pytest.mark.integration


def stamp(case, files):
    kind, strategy = case
    beam = {'beam_size': 2, 'max_symbols_per_step': 2, 'maes_expansion_beta': 2, 'return_best_hypothesis': False}
    model = talkative(kind, decoding={'strategy': strategy, 'beam': beam})
    if kind == 'tdt':  # every token lasts two frames
        model.joint.joint_net[-1].bias.data[-1] = 50
    (plain, *_), (stamped, *_) = (model.transcribe(files, timestamps=on, verbose=False)[0] for on in (None, True))
    assert plain.text and stamped.text == plain.text
    assert ' '.join(word['word'] for word in stamped.timestamp['word']).split() == plain.text.split()
    if kind == 'tdt':
        spans = [(token['start_offset'], token['end_offset']) for token in stamped.timestamp['char']]
        assert all(start % 2 == 0 and end == start + 2 for start, end in spans) and spans[0][0] == 0, spans


def test_tdt_beam_search_gives_timestamps(corpus):
    check_each(stamp, [('tdt', 'maes'), ('tdt', 'beam')], files_of(corpus.rows[:1]))


def test_n_best_lists_get_timestamps(corpus):
    check_each(stamp, [('tdt', 'malsd_batch'), ('rnnt', 'maes'), ('rnnt', 'maes_batch')], files_of(corpus.rows[:1]))
