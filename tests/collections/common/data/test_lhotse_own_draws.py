# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Ranks and workers each choose their own cuts to augment."""

import json

import numpy as np
import pytest
import soundfile
import torch
from lhotse import Recording, RecordingSet

from nemo.collections.common.data.lhotse import get_lhotse_dataloader_from_config

pytestmark = pytest.mark.unit


class Choices(torch.utils.data.Dataset):
    def __getitem__(self, cuts):
        return [bool(cut.recording.transforms) for cut in cuts]


@pytest.fixture(params=['rir', 'clipping', 'lowpass'])
def choices(request, tmp_path):
    soundfile.write(tmp_path / 'a.wav', np.ones(1600) / 2, 16000)
    RecordingSet([Recording.from_file(tmp_path / 'a.wav')]).to_file(tmp_path / 'rir.jsonl')
    (tmp_path / 'set.json').write_text(32 * (json.dumps({'audio_filepath': 'a.wav', 'duration': 0.1}) + '\n'))
    config = {'manifest_filepath': str(tmp_path / 'set.json'), 'batch_size': 32, 'force_iterable_dataset': True}
    config |= {f'{request.param}_enabled': True, 'rir_path': str(tmp_path / 'rir.jsonl'), 'shard_seed': 0}
    return lambda rank, workers: list(
        get_lhotse_dataloader_from_config(config | {'num_workers': workers}, rank, 2, Choices())
    )


def test_ranks_and_workers_choose_differently(choices):
    all_choices = [tuple(batch) for rank in (0, 1) for batch in choices(rank, workers=2)]
    assert len(set(all_choices)) == len(all_choices) == 4, 'the same cuts are augmented'


def test_choices_can_be_repeated(choices):
    assert choices(1, workers=0) == choices(1, workers=0)
