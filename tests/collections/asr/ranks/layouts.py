# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The same utterances as each kind of loader reads them."""

import json
import tarfile
import tempfile
import zlib
from pathlib import Path

import numpy as np
import soundfile

from tests.collections.asr import tone_corpus

_TASK = {'source_lang': 'en', 'taskname': 'asr', 'pnc': 'no'}


def fingerprint(samples):
    """Identifies a recording by the noise that it starts with, however it was read and padded."""
    return zlib.crc32(np.round(np.asarray(samples[:400], dtype=float) * 32768).astype(int).tobytes())


def one_set(data):
    """An evaluation config in which a list of buckets is one set, not several."""
    return {'ds_item': [data | {'name': 'buckets'}]} if isinstance(data['manifest_filepath'], list) else data


class Corpus:
    """Recordings whose transcripts differ in length, so that a miscounted one shows in WER and loss."""

    def __init__(self, folder, size=48):
        self.folder = Path(folder)
        texts = tone_corpus.random_texts(size, seed=size, max_words=5)
        manifest = tone_corpus.write_manifest(self.folder / 'all.json', texts)
        rows = map(json.loads, manifest.read_text().splitlines())
        self.rows = [row | _TASK | {'label': row['text'].split()[0]} for row in rows]

    def ids(self, count):
        return sorted(fingerprint(soundfile.read(row['audio_filepath'])[0]) for row in self.rows[:count])

    def manifest(self, rows, name='set'):
        path = Path(tempfile.mkdtemp(dir=self.folder), f'{name}.json')
        path.write_text(''.join(json.dumps(row) + '\n' for row in rows))
        return str(path)

    def plain(self, rows, batch_size=4, **settings):
        """A data set config for some rows, or for the first so many."""
        rows = self.rows[:rows] if isinstance(rows, int) else rows
        common = {'sample_rate': tone_corpus.SAMPLE_RATE, 'shuffle': False, 'num_workers': 0}
        return {'manifest_filepath': self.manifest(rows), 'batch_size': batch_size, **common, **settings}

    def lhotse(self, rows, batch_size=4, **settings):
        return self.plain(rows, batch_size, use_lhotse=True, **settings)

    def tarred(self, sizes, batch_size=4, start=0, too_long=(), **settings):
        """One shard for each size. max_duration filters out everything in the shards numbered in `too_long`."""
        folder, rows, listed = Path(tempfile.mkdtemp(dir=self.folder)), iter(self.rows[start:]), []
        for shard, size in enumerate(sizes):
            own = []
            with tarfile.open(folder / f'audio_{shard}.tar', 'w') as tar:
                for _, row in zip(range(size), rows, strict=False):
                    name = Path(row['audio_filepath']).name
                    tar.add(row['audio_filepath'], name)
                    duration = 99 if shard in too_long else row['duration']
                    own.append(row | {'audio_filepath': name, 'shard_id': shard, 'duration': duration})
            (folder / f'manifest_{shard}.json').write_text(''.join(json.dumps(row) + '\n' for row in own))
            listed += own
        numbers = f'{{0..{len(sizes) - 1}}}'
        shards = {'is_tarred': True, 'tarred_audio_filepaths': f'{folder}/audio_{numbers}.tar', 'max_duration': 20}
        if settings.get('shard_manifests'):
            shards.update(manifest_filepath=f'{folder}/manifest_{numbers}.json', defer_setup=True)
        return self.plain(listed, batch_size, **shards, **settings)

    def bucketed(self, buckets, batch_size=4, **settings):
        """Several tarred sets, chained. Each bucket is a list of shard sizes."""
        sets = [self.tarred(sizes, start=sum(map(sum, buckets[:index]))) for index, sizes in enumerate(buckets)]
        paths = {key: [[one[key]] for one in sets] for key in ('manifest_filepath', 'tarred_audio_filepaths')}
        return {**sets[0], **paths, 'batch_size': batch_size, **settings}

    def several(self, *counts, **settings):
        """Evaluation sets named set0, set1 and so on, with no utterance in common."""
        parts = [self.rows[sum(counts[:index]) :][:count] for index, count in enumerate(counts)]
        paths = [self.manifest(rows, f'set{index}') for index, rows in enumerate(parts)]
        return self.plain(0, **settings) | {'manifest_filepath': paths}

    def frames(self, count):
        """For frame classification: a label for each 80 ms."""
        labels = [
            ' '.join(str(n * len(row['text']) % 3 % 2) for n in range(int(row['duration'] / 0.08)))
            for row in self.rows
        ]
        return self.plain([row | {'label': label} for row, label in zip(self.rows[:count], labels, strict=False)])

    def speakers(self, count):
        """For diarization: two speakers take turns."""
        rows = []
        for index, row in enumerate(self.rows[:count]):
            half, rttm = row['duration'] / 2, self.folder / f'{index}.rttm'
            rttm.write_text(''.join(f'SPEAKER {index} 1 {n * half} {half} <NA> <NA> s{n} <NA> <NA>\n' for n in (0, 1)))
            rows.append(row | {'rttm_filepath': str(rttm), 'offset': 0, 'num_speakers': 2})
        return self.plain(rows, num_spks=2, soft_label_thres=0.5, session_len_sec=-1)
