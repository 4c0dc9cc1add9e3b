# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Recordings that their lengths tell apart, and the four loaders' configs for them."""

import json
import os
import struct
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from tests.collections.asr.ranks.models import build
from tests.collections.asr.tone_corpus import SAMPLE_RATE

LOADERS = ('plain', 'tarred', 'lhotse', 'lhotse-tarred')


def noise(seconds):
    return np.random.default_rng(0).normal(0, 0.1, round(seconds * SAMPLE_RATE)).astype('float32')


def clip(path, audio, text='do re', **options):
    """Writes samples, or so many seconds of noise. Returns the manifest row."""
    samples = audio if isinstance(audio, np.ndarray) else noise(audio)
    soundfile.write(path, samples, SAMPLE_RATE, **options)
    return {'audio_filepath': str(path), 'duration': len(samples) / SAMPLE_RATE, 'text': text}


def good_clips(folder, count):
    """The first lasts 500 ms, and each is 5 ms longer than the one before."""
    return [clip(folder / f'good{index}.wav', 0.5 + index / 200) for index in range(count)]


def silent_clip(path, seconds):
    """A WAV file that takes no room on disk."""
    size = seconds * SAMPLE_RATE * 2
    header = struct.pack(
        '<4sI8sIHHIIHH', b'RIFF', size + 36, b'WAVEfmt ', 16, 1, 1, SAMPLE_RATE, 2 * SAMPLE_RATE, 2, 16
    )
    path.write_bytes(header + struct.pack('<4sI', b'data', size))
    os.truncate(path, 44 + size)
    return {'audio_filepath': str(path), 'duration': seconds, 'text': 'do'}


def milliseconds(rows):
    return sorted(round(row['duration'] * 1000) for row in rows)


def write_tar(path, files):
    """Of a file over 16 MiB only the start is copied, and the rest is a hole."""
    with open(path, 'wb') as tar:
        for file in files:
            entry = tarfile.TarInfo(file.name)
            entry.size = file.stat().st_size
            tar.write(entry.tobuf())
            start = tar.tell()
            with file.open('rb') as content:
                tar.write(content.read(entry.size if entry.size < 2**24 else 512))
            tar.seek(start + entry.size + -entry.size % 512)
        tar.write(bytes(1024))


def data_set(loader, folder, rows, shards=1, **settings):
    """Writes the rows for one of LOADERS, and returns the config."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    config = {'manifest_filepath': str(folder / 'rows.json'), 'sample_rate': SAMPLE_RATE, 'batch_size': 4}
    config.update(shuffle=False, num_workers=0, use_lhotse='lhotse' in loader)
    if 'tarred' in loader:
        files = [Path(row['audio_filepath']) for row in rows]
        numbers = [index * shards // len(rows) for index in range(len(rows))]
        for shard in range(shards):
            own = dict.fromkeys(file for file, number in zip(files, numbers, strict=True) if number == shard)
            write_tar(folder / f'audio_{shard}.tar', filter(Path.exists, own))
        rows = [
            row | {'audio_filepath': file.name, 'shard_id': number}
            for row, file, number in zip(rows, files, numbers, strict=True)
        ]
        config.update(is_tarred=True, tarred_audio_filepaths=f'{folder}/audio_{{0..{shards - 1}}}.tar')
        config.update(force_finite=True)
    (folder / 'rows.json').write_text(''.join(json.dumps(row) + '\n' for row in rows))
    return config | settings


def batches(data, split='train'):
    model = build('ctc', **{f'{split}_ds': data})
    return list(model.train_dataloader() if split == 'train' else model.test_dataloader())


def utterances(data, split='train'):
    """The samples and tokens of each utterance of one pass, without padding."""
    rows = (row for batch in batches(data, split) if batch is not None for row in zip(*batch, strict=True))
    return [(audio[:length].numpy(), tokens[: int(count)].numpy()) for audio, length, tokens, count in rows]


def lengths_read(data, split='train'):
    return sorted(round(len(audio) * 1000 / SAMPLE_RATE) for audio, _ in utterances(data, split))


def outcomes(function, *cases):
    """Each case's result, or its exception as text."""
    found = []
    for case in cases:
        try:
            found.append(function(case))
        except Exception as error:
            found.append(f'{type(error).__name__}: {error}')
    return found
