# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""One Trainer run over faulty data, and what it left behind."""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.collections.asr.bad_data.clips import SAMPLE_RATE, clip, noise, silent_clip
from tests.collections.asr.ranks.models import build
from tests.collections.asr.tiny_models import build_trainer


@dataclass
class Run:
    error: str = ''
    lengths: list = field(default_factory=list)  # in milliseconds, of all that reached the model
    report: list = field(default_factory=list)
    metrics: dict = field(default_factory=dict)
    steps: int = 0
    weights: list = field(default_factory=list)

    def named(self, action='skipped'):
        return sorted(Path(entry['audio_filepath']).stem for entry in self.report if entry['action'] == action)


def run(data, action='fit', kind='ctc', folder=None, **settings):
    """Ranks that are given the same folder share a report."""
    found, folder = Run(), Path(folder or tempfile.mkdtemp(dir='.'))
    trainer = build_trainer(default_root_dir=folder, use_distributed_sampler=True, **settings)

    def note(module, args, kwargs):
        found.lengths += [round(length * 1000 / SAMPLE_RATE) for length in kwargs['length'].tolist()]

    try:
        model = build(kind, trainer, **{'train_ds' if action == 'fit' else 'test_ds': data})
        model.preprocessor.register_forward_pre_hook(note, with_kwargs=True)
        getattr(trainer, action)(model)
        found.weights = [weight.sum().item() for weight in model.parameters()]
    except Exception as error:
        if trainer.world_size > 1:
            raise
        found.error = f'{type(error).__name__}: {error}'
    trainer.strategy.barrier()
    if (report := folder / 'bad_samples.jsonl').exists():
        found.report = [json.loads(line) for line in report.read_text().splitlines()]
    found.metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
    found.lengths.sort()
    found.steps = trainer.global_step
    return found


def run_each(sets, action='fit'):
    return [run(data, action) for data in sets]


def faulty_rows(folder):
    """A row for each fault, under its file's stem, with words that its cause must have."""

    def spoiled(name, value):
        samples = noise(1)
        samples[100] = value
        return clip(folder / f'{name}.wav', samples, subtype='FLOAT')

    rows = {name: clip(folder / f'{name}.wav', 1) for name in ('missing', 'garbage', 'late', 'number')}
    (folder / 'missing.wav').unlink()
    (folder / 'garbage.wav').write_text('<html>404</html>' * 99)
    cut_flac = clip(folder / 'cut.flac', 3)
    (folder / 'cut.flac').write_bytes((folder / 'cut.flac').read_bytes()[:20000])
    return {
        'missing': (rows['missing'], 'is missing|not in its shard'),
        'garbage': (rows['garbage'], "can't be decoded"),
        'cut': (cut_flac, "can't be decoded"),
        'late': (rows['late'] | {'offset': 5, 'duration': 0.5}, 'offset is past the end'),
        'number': (rows['number'] | {'text': 7}, 'not text: 7'),
        'words': (clip(folder / 'words.wav', 1, text=['do', 're']), 'not text'),
        'nan': (spoiled('nan', float('nan')), 'not finite'),
        'enormous': (spoiled('enormous', 1e30), 'overflow'),
        'empty': (clip(folder / 'empty.wav', 0) | {'duration': 1}, 'too short'),
        'brief': (clip(folder / 'brief.wav', 0.005), 'too short'),
        'endless': (silent_clip(folder / 'endless.wav', 13 * 3600), '13.00 h'),
    }


def missing_rows(folder, count, **fields):
    return [{'audio_filepath': f'{folder}/gone{n}.wav', 'duration': 1, 'text': 'do', **fields} for n in range(count)]
