# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Rows that suit every kind of model, and the dataset config of each kind for them."""

import json
import struct
import tempfile
from pathlib import Path

import numpy as np
import soundfile

RATE = 8000
WORDS = ('do', 're', 'mi', 'fa', 'sol', 'la', 'ti')
TTS = 'nemo.collections.tts'


def write_rows(folder, count):
    """Each row has a recording, a target and a context. Lengths and noise differ, so batching changes the losses."""
    folder, rng, rows = Path(tempfile.mkdtemp(dir=folder)), np.random.default_rng(0), []
    for index in range(count):
        samples = 2304 + 128 * index
        clean = 0.2 * np.sin(np.arange(samples) * rng.uniform(0.1, 1))
        noisy = clean + rng.normal(size=samples) * 10 ** rng.uniform(-2.5, -0.7)
        row = {'duration': samples / RATE, 'context_audio_duration': samples / RATE, 'label': 'ab'[index % 2]}
        for key, audio in {'audio': noisy, 'target': clean, 'context_audio': clean[::-1]}.items():
            row[f'{key}_filepath'] = str(folder / f'{key}{index}.wav')
            soundfile.write(row[f'{key}_filepath'], audio, RATE)
        (folder / f'{index}.rttm').write_text(f'SPEAKER {index} 1 0.0 {0.1 + index / 100} <NA> <NA> a <NA> <NA>\n')
        rows.append(row | {'text': ' '.join(WORDS[: 1 + index % 3]), 'rttm_filepath': str(folder / f'{index}.rttm')})
    return rows


def corrupt(path):
    Path(path).write_text('<html>404</html>' * 99)


def lengthen(path, seconds):
    """Replaces a file with so much silence, which takes no room on disk."""
    size = seconds * RATE * 2
    with open(path, 'wb') as file:
        fields = b'RIFF', size + 36, b'WAVEfmt ', 16, 1, 1, RATE, 2 * RATE, 2, 16, b'data', size
        file.write(struct.pack('<4sI8sIHHIIHH4sI', *fields))
        file.truncate(44 + size)


def data_set(kind, rows, train=False, batch_size=2, keys=None, **loader):
    """The config for a kind in `models.KINDS`. `loader` has the DataLoader's settings, and `keys` the section's."""
    folder = Path(tempfile.mkdtemp(dir=Path(rows[0]['audio_filepath']).parent))
    manifest = folder / 'rows.json'
    manifest.write_text(''.join(json.dumps(row) + '\n' for row in rows))
    loader = {'batch_size': batch_size, 'num_workers': 0} | loader
    if kind.endswith('lhotse'):
        config = _lhotse(kind, {'use_lhotse': True, 'shuffle': False, 'shard_seed': 0} | loader, _cuts(rows, folder))
    elif kind.startswith(('fastpitch', 'hifigan', 'codec', 'encodec', 'magpie')):
        dataset = _synthesis(kind, rows, manifest, train)
        order = {'shuffle': train} if 'manifest_filepath' in dataset else {}
        config = {'datasets' if kind == 'magpie' else 'dataset': dataset, 'dataloader_params': order | loader}
    else:
        config = {'manifest_filepath': str(manifest), 'sample_rate': RATE, 'shuffle': False} | loader
        config |= {
            'speaker': {'labels': ['a', 'b']},
            'sortformer': {'num_spks': 2, 'session_len_sec': 90, 'soft_label_thres': 0.5},
        }.get(kind, {'input_key': 'audio_filepath', 'target_key': 'target_filepath'})
    return config | (keys or {})


def validation_set(kind, rows, **settings):
    """The codec has no Lhotse validation."""
    return data_set('codec' if kind == 'codec_lhotse' else kind, rows, **settings)


def _lhotse(kind, loader, cuts):
    loader = loader | {'cuts_path': cuts}
    if kind == 'codec_lhotse':
        return {'dataloader_params': loader, 'dataset_args': {'segment_duration': 0.128}}
    if kind == 'magpie_lhotse':  # which reads `datasets` for validation
        return loader | {'volume_norm': False, 'datasets': [{'name': 'tones'}]}
    return loader | {'sample_rate': RATE}


def _cuts(rows, folder):
    import lhotse

    cuts = [lhotse.Recording.from_file(row['audio_filepath']).to_cut() for row in rows]
    for cut, row in zip(cuts, rows, strict=True):
        cut.target_recording = cut.target_audio = lhotse.Recording.from_file(row['target_filepath'])
        cut.context_audio = lhotse.Recording.from_file(row['context_audio_filepath'])
        about = {'text': row['text'], 'speaker': '| Language:en Dataset:tones Speaker:a |'}
        cut.supervisions = [lhotse.SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, **about)]
    lhotse.CutSet(cuts).to_file(folder / 'cuts.jsonl')
    return str(folder / 'cuts.jsonl')


def _synthesis(kind, rows, manifest, train):
    """The kinds that end in 'meta' or 'manifest' have the model's other dataset class."""
    meta = {'manifest_path': str(manifest), 'audio_dir': str(Path(rows[0]['audio_filepath']).parent)}
    if kind == 'magpie':
        target = f'{TTS}.data.text_to_speech_dataset.MagpieTTSDataset'
        return {'_target_': target, 'dataset_meta': {'tones': meta}}
    if kind == 'hifigan_manifest':
        dataset = {'_target_': f'{TTS}.data.dataset.VocoderDataset', 'n_segments': 1024 if train else None}
        return dataset | {'manifest_filepath': str(manifest), 'sample_rate': RATE}
    if not kind.startswith('fastpitch'):
        dataset = {'_target_': f'{TTS}.data.vocoder_dataset.VocoderDataset', 'n_samples': 1024 if train else None}
        return dataset | {'dataset_meta': {'tones': meta}, 'sample_rate': RATE}

    import torch

    pitches = manifest.parent / 'pitch'
    pitches.mkdir()
    for row in rows:  # saved pitch spares the compilation of librosa's tracker
        pitch, stem = torch.full((1 + round(row['duration'] * RATE) // 128,), 1.0), Path(row['audio_filepath']).stem
        torch.save(pitch, pitches / f'{stem}.pt')
        np.save(pitches / f'{stem}.npy', pitch.numpy())
    if kind == 'fastpitch_meta':
        dataset = {'_target_': f'{TTS}.data.text_to_speech_dataset.TextToSpeechDataset', 'sample_rate': RATE}
        dataset.update(align_prior_hop_length=128)
        return dataset | {'dataset_meta': {'tones': meta | {'feature_dir': str(manifest.parent)}}}
    dataset = {'_target_': f'{TTS}.data.dataset.TTSDataset', 'manifest_filepath': str(manifest), 'sample_rate': RATE}
    dataset.update(sup_data_path=str(manifest.parent), sup_data_types=['align_prior_matrix', 'pitch'])
    return dataset | {'n_fft': 256, 'hop_length': 128, 'n_mels': 16, 'use_beta_binomial_interpolator': True}
