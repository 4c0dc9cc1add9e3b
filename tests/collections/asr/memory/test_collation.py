# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os

import pytest
import torch

from tests.collections.asr.bad_data.clips import data_set, good_clips
from tests.collections.asr.ranks.models import build
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def is_shared_as_collated(data, of_labels):
    from nemo.collections.asr.data.audio_to_label import AudioToClassificationLabelDataset
    from nemo.collections.asr.parts.preprocessing.features import WaveformFeaturizer

    dataset = build('ctc', train_ds=data).train_dataloader().dataset
    if of_labels:
        options = {'labels': ['do'], 'featurizer': WaveformFeaturizer(data['sample_rate'])}
        dataset = AudioToClassificationLabelDataset(manifest_filepath=data['manifest_filepath'], **options)

    def collate(items):
        return dataset.collate_fn(items)[0].is_shared()

    return set(torch.utils.data.DataLoader(dataset, 4, num_workers=1, collate_fn=collate))


@pytest.mark.parametrize('of_labels', [False, True])
def test_a_worker_pads_into_shared_memory(tmp_path, of_labels):
    data = data_set('plain', tmp_path, [row | {'label': 'do'} for row in good_clips(tmp_path, 8)])
    assert run_ranks(1, is_shared_as_collated, data, of_labels) == [{True}], 'the batch has to be copied once more'


def compare_with_items(data):
    loader = build('ctc', train_ds=data).train_dataloader()
    batches = list(loader)  # all held at once, so a reused buffer would show
    rows = [(audio, length) for batch in batches for audio, length in zip(*batch[:2], strict=True)]
    for (audio, length), item in zip(rows, loader.dataset, strict=False):
        assert torch.equal(audio[:length], item[0]) and not audio[length:].any()
    return len(rows), {batch[0].is_contiguous() and batch[0].shape[1] == int(batch[1].max()) for batch in batches}


@pytest.mark.parametrize('workers', [0, 2])
def test_batches_hold_their_items_and_zeros(tmp_path, workers):
    data = data_set('plain', tmp_path, good_clips(tmp_path, 21), num_workers=workers)
    assert run_ranks(1, compare_with_items, data) == [(21, {True})]


def file_behind_a_batch():
    from nemo.collections.asr.data.audio_to_text import _speech_collate_fn

    def collate(items):
        storage = _speech_collate_fn(items, pad_id=0)[0].share_memory_().untyped_storage()
        return os.readlink(f'/proc/self/fd/{storage._get_shared_fd()}')

    items = [(torch.ones(length), torch.tensor(length), None, None) for length in (3, 5)]
    return next(iter(torch.utils.data.DataLoader(items, 2, num_workers=1, collate_fn=collate)))


def test_a_worker_writes_to_a_memfd():
    [file] = run_ranks(1, file_behind_a_batch)
    assert file.startswith('/memfd:'), 'the batch is in a file whose pages were reserved first'
