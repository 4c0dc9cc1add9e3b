# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import check_each
from tests.collections.asr.tiny_models import build_trainer
from tests.collections.asr.transcription.kit import cut_short, talkative

pytestmark = pytest.mark.integration


def predict(model, data):
    from omegaconf import OmegaConf

    prompts = {'prompt_dictionary': {'en': 0, 'auto': 1}, 'default_prompt_mode': 'langID'}
    loader = model._setup_dataloader_from_config(OmegaConf.create(data | prompts))
    return [pair for batch in build_trainer().predict(model, loader) for pair in batch]


def count(kind, corpus):
    ids = [int(number) for number, _ in predict(talkative(kind), corpus.lhotse(5, batch_size=3))]
    assert ids == [0, 1, 2, 3, 4], 'the ids are those of other utterances'


def test_short_batch_goes_on_counting(corpus):
    check_each(count, ['prompt', 'hybrid_prompt'], corpus)


def pair_with_cuts(kind, corpus):
    model, rows = talkative(kind), corpus.rows[:3]
    damaged = [rows[0] | {'audio_filepath': cut_short(rows[0]['audio_filepath'])}, *rows]
    found = []
    for listed in rows, damaged:
        pairs = predict(model, corpus.lhotse(listed, do_transcribe=True, global_rank=0, world_size=1))
        found.append({getattr(cut, 'first_non_padding_cut', cut).recording_id: one.text for cut, one in pairs})
    assert found[0] == found[1] and len(found[0]) == len(rows)


def test_cuts_say_whose_text_it_is_after_a_damaged_file(corpus):
    check_each(pair_with_cuts, ['ctc', 'hybrid', 'prompt', 'hybrid_prompt'], corpus)
