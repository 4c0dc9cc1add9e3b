# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.tiny_models import build_trainer
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def transcribe_on_the_last_rank(kind, data, files):
    trainer = build_trainer()
    model = build(kind, trainer, validation_ds=data)
    trainer.strategy.connect(model)
    trainer.strategy.setup_environment()
    if trainer.global_rank == trainer.world_size - 1:
        language = {'target_lang': 'en'} if 'prompt' in kind else {}
        return [hypothesis.text for hypothesis in model.transcribe(files, batch_size=2, verbose=False, **language)]


@pytest.mark.parametrize('kind', ['ctc', 'rnnt', 'hybrid', 'prompt', 'canary'])
def test_one_rank_transcribes_everything_that_it_is_given(corpus, kind):
    arguments = kind, corpus.lhotse(2), corpus.plain(7)['manifest_filepath']
    _, texts = run_ranks(2, transcribe_on_the_last_rank, *arguments)
    assert len(texts) == 7, 'files are missing'
    assert [texts] == run_ranks(1, transcribe_on_the_last_rank, *arguments)
