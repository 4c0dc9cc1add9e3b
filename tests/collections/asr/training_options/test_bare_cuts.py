# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each

pytestmark = pytest.mark.integration


def load(kind, corpus):
    import lhotse

    cuts = [lhotse.Recording.from_file(row['audio_filepath']).to_cut() for row in corpus.rows[:2]]
    cuts[0].supervisions = [lhotse.SupervisionSegment('one', cuts[0].recording_id, 0, 0.1, text='do', language='en')]
    lhotse.CutSet.from_cuts([cuts[0], cuts[1].with_id('bare')]).to_file('cuts.jsonl')
    model = build(kind, train_ds=corpus.lhotse(0, cuts_path='cuts.jsonl'))
    with pytest.raises(Exception) as raised:
        next(iter(model._train_dl))
    assert 'The cut bare has no supervision' in str(raised.value), 'the cut is not named'


def test_cut_without_a_supervision_is_named(corpus):
    check_each(load, ['ctc', 'prompt', 'multitalker'], corpus)
