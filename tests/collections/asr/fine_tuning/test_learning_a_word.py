# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

from pathlib import Path

import pytest

from tests.collections.asr import tone_corpus
from tests.collections.asr.fine_tuning.kit import build
from tests.collections.asr.fine_tuning.test_kept_weights import edited_tokenizer, transcripts
from tests.collections.asr.tiny_models import build_trainer
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def learn_a_word(kind):
    words = tone_corpus.write_tokenizer(Path('words').resolve())
    fewer = edited_tokenizer(words, 'fewer', lambda pieces: [piece for piece in pieces if piece != '\u2581mi'])
    texts = [word for word in ('do', 'sol', 'mi', 'ti') for _ in range(4)]
    files = [f'all/{index}.wav' for index in range(len(texts))]
    everything, known = tone_corpus.write_manifest(Path('all.json'), texts), Path('known.json')
    known.write_text(''.join(row for row in everything.read_text().splitlines(True) if '"mi"' not in row))
    model = build(kind, tokenizer={'dir': fewer}, optim={'name': 'adamw', 'lr': 0.01})

    def train(manifest, epochs):
        from omegaconf import OmegaConf

        trainer = build_trainer(max_epochs=epochs, limit_val_batches=0)
        model.set_trainer(trainer)
        data = {'manifest_filepath': str(manifest), 'sample_rate': 8000, 'batch_size': 16, 'shuffle': False}
        model.setup_training_data(OmegaConf.create(data))
        trainer.fit(model)

    train(known, 120)
    before = transcripts(model, files)
    assert sum(map(str.__eq__, before, texts)) >= 10, before
    model.change_vocabulary(str(words), 'bpe', keep_weights=True)
    assert transcripts(model, files) == before
    train(everything, 120)
    model.save_to('model.nemo')
    assert transcripts(model.restore_from('model.nemo'), files) == texts


@pytest.mark.parametrize('kind', ['ctc', 'tdt'])
def test_trained_model_keeps_its_words_and_learns_another(kind):
    run_ranks(1, learn_a_word, kind)
