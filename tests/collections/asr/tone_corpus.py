# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A made-up language that a tiny model learns in seconds: each word is a short chord."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import sentencepiece
import soundfile

SAMPLE_RATE = 8000
WORDS = ('do', 're', 'mi', 'fa', 'sol', 'la', 'ti')


def random_texts(count: int, seed: int, max_words: int = 3) -> list[str]:
    random = np.random.default_rng(seed)
    return [' '.join(random.choice(WORDS, random.integers(1, max_words + 1))) for _ in range(count)]


def write_manifest(path: Path, texts: Sequence[str], seed: int = 0) -> Path:
    """Writes one recording for each text, in a folder beside the manifest."""
    random = np.random.default_rng(seed)
    folder = path.resolve().with_suffix('')
    folder.mkdir(parents=True, exist_ok=True)
    with path.open('w') as manifest:
        for index, text in enumerate(texts):
            audio, audio_path = _sing(text, random), folder / f'{index}.wav'
            soundfile.write(audio_path, audio, SAMPLE_RATE)
            row = {'audio_filepath': str(audio_path), 'duration': len(audio) / SAMPLE_RATE, 'text': text}
            manifest.write(json.dumps(row | {'lang': 'en', 'target_lang': 'en'}) + '\n')
    return path


def write_tokenizer(folder: Path) -> Path:
    """A SentencePiece model with one token for each word."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / 'tokenizer.model').open('wb') as model:
        options = {'model_type': 'word', 'vocab_size': len(WORDS) + 1, 'bos_id': -1, 'eos_id': -1, 'minloglevel': 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(WORDS), model_writer=model, **options)
    (folder / 'vocab.txt').write_text(''.join(f'{word}\n' for word in WORDS))
    return folder


def _sing(text: str, random: np.random.Generator) -> np.ndarray:
    def seconds(shortest: float, longest: float) -> np.ndarray:
        return np.arange(int(random.uniform(shortest, longest) * SAMPLE_RATE)) / SAMPLE_RATE

    parts = [np.zeros_like(seconds(0.1, 0.2))]
    for word in text.split():
        time = seconds(0.15, 0.25)
        pitch = 300 * 1.3 ** WORDS.index(word) * random.uniform(0.97, 1.03)
        chord = np.sin(2 * np.pi * pitch * time) + 0.5 * np.sin(4 * np.pi * pitch * time)
        parts += [random.uniform(0.2, 0.5) * np.hanning(len(time)) * chord, np.zeros_like(seconds(0.05, 0.1))]
    audio = np.concatenate([*parts, np.zeros_like(seconds(0.1, 0.2))])
    noisy: np.ndarray = audio + random.normal(0, 0.01, len(audio))
    return noisy
