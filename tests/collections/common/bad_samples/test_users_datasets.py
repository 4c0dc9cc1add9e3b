# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Data sets, collate functions and featurizers that were written for items that are never None."""

from functools import partial

import pytest

from tests.collections.asr.bad_data.clips import LOADERS, clip, data_set, good_clips, milliseconds, outcomes
from tests.collections.asr.bad_data.runs import missing_rows, run
from tests.collections.asr.ranks.models import build
from tests.collections.asr.tiny_models import build_trainer
from tests.collections.asr.tone_corpus import SAMPLE_RATE
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def users_loader(style, data, tokenizer):
    import torch
    from torch.utils.data import DataLoader, Dataset, Subset

    from nemo.collections.asr.data.audio_to_text import AudioToBPEDataset, TarredAudioToBPEDataset

    def quieter(item):
        audio, *rest = item
        return audio / 2, *rest

    class Override(AudioToBPEDataset):
        def __getitem__(self, index):
            return quieter(super().__getitem__(index))

    class Mixin:
        def _process_sample(self, index):
            return quieter(super()._process_sample(index))

    class Tarred(TarredAudioToBPEDataset):
        def _build_sample(self, member):
            return quieter(super()._build_sample(member))

    class Wrapper(Dataset):
        def __init__(self, inner):
            self.inner = inner

        def __len__(self):
            return len(self.inner)

        def __getitem__(self, index):
            return quieter(self.inner[index])

    class Store:
        sample_rate = SAMPLE_RATE

        def process(self, key, duration, **_):
            return torch.randn(int(key) * SAMPLE_RATE // 1000 if duration <= 0 else 0) / 10

    def collate(items):
        return [
            torch.nn.utils.rnn.pad_sequence(part, True) if part[0].ndim else torch.stack(part)
            for part in zip(*items, strict=True)
        ]

    arguments = data['manifest_filepath'], tokenizer, SAMPLE_RATE
    if style == 'tarred override':
        dataset = Tarred(data['tarred_audio_filepaths'], *arguments)
    else:
        cls = {'override': Override, 'mixin': type('Mixed', (Mixin, AudioToBPEDataset), {})}
        dataset = cls.get(style, AudioToBPEDataset)(*arguments)
    if style == 'store':
        dataset.featurizer = Store()
    collate_fn = collate if style == 'collate function' else dataset.collate_fn
    dataset = Wrapper(dataset) if 'wrapper' in style else dataset
    return DataLoader(Subset(dataset, range(len(dataset))) if 'subset' in style else dataset, 2, collate_fn=collate_fn)


def lengths_trained_on(style, data):
    trainer, lengths = build_trainer(limit_val_batches=0, default_root_dir='.'), set()
    model = build('ctc', trainer)

    def note(module, args, kwargs):
        lengths.update(round(length * 1000 / SAMPLE_RATE) for length in kwargs['length'].tolist())

    model.preprocessor.register_forward_pre_hook(note, with_kwargs=True)
    trainer.fit(model, users_loader(style, data, model.tokenizer))
    return sorted(lengths)


STYLES = ['override', 'mixin', 'tarred override', 'wrapper', 'subset of a wrapper', 'collate function']


def each_style(sets):
    return {style: lengths_trained_on(style, sets['tarred' in style]) for style in STYLES}


def test_code_written_for_stock_trains_beside_a_clip_that_is_too_short(tmp_path):
    good = good_clips(tmp_path, 3)
    rows = [good[0], clip(tmp_path / 'brief.wav', 0.005), *good[1:]]
    [found] = run_ranks(1, each_style, [data_set(loader, tmp_path, rows) for loader in ('plain', 'tarred')])
    assert all(lengths[-3:] == milliseconds(good) for lengths in found.values()), found


def test_such_code_never_sees_a_skipped_utterance_or_a_wholly_bad_batch(tmp_path):
    good, bad = good_clips(tmp_path, 3), [clip(tmp_path / f'brief{n}.wav', 0.005) for n in range(3)]
    sets = [data_set(loader, tmp_path, [*bad, *good]) for loader in ('plain', 'tarred')]
    assert run_ranks(1, each_style, sets) == [dict.fromkeys(STYLES, milliseconds(good))]


def test_featurizer_of_a_store_needs_no_file(tmp_path):
    rows = [{'audio_filepath': key, 'duration': 0, 'text': 'do'} for key in ('500', '600')]
    assert run_ranks(1, lengths_trained_on, 'store', data_set('plain', tmp_path, rows)) == [[500, 600]]


@pytest.mark.parametrize('loader', LOADERS)
def test_off_is_what_stock_does(tmp_path, loader):
    good, brief = good_clips(tmp_path, 1), clip(tmp_path / 'brief.wav', 0.005)
    sets = [data_set(loader, tmp_path, [*good, brief], on_bad_sample=off) for off in ('off', False)]
    if 'tarred' not in loader:
        sets.append(data_set(loader, tmp_path, good + missing_rows(tmp_path, 1), on_bad_sample='off'))
    in_quotes, bare, *missing = run_ranks(1, outcomes, partial(run, limit_train_batches=9), *sets)[0]
    assert in_quotes.lengths == bare.lengths == [5, 500] and not in_quotes.report + bare.report
    assert all(found.error and 'BadSampleError' not in found.error for found in missing)
