# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.collections.asr.fine_tuning.kit import build, check_each
from tests.collections.asr.tone_corpus import SAMPLE_RATE

pytestmark = pytest.mark.integration

# A member's samples rise from its number, so that a clip's first one says where it is from.
MEMBERS = ['talk', 'other', 'whole', 'whole-sub1', 'plain-sub2']
# Each row's name and offset, and the member that it is from. max_duration filters out those of no member.
SEGMENTS = [('talk', 1, 0), ('talk-sub1', 0, 0), ('talk-sub2', 2, None), ('talk-sub3', 3, 0), ('other', 0, None)]
SEGMENTS += [('other-sub1', 2, 1)]
FILES = [('whole', 0, 2), ('whole-sub1', 0, 3), ('plain-sub2', None, 4)]


def read(listed):
    with tarfile.open('audio_0.tar', 'w') as tar:
        for number, name in enumerate(MEMBERS):
            soundfile.write(f'{name}.wav', np.repeat(number / 10 + np.arange(4) / 100, SAMPLE_RATE), SAMPLE_RATE)
            tar.add(f'{name}.wav')
    with Path('rows.json').open('w') as manifest:
        for name, offset, member in listed:
            row = {'audio_filepath': f'{name}.wav', 'duration': 1 if member is None else 0.5, 'text': 'do'}
            print(json.dumps(row | {'shard_id': 0} | ({} if offset is None else {'offset': offset})), file=manifest)
    data = {'manifest_filepath': 'rows.json', 'tarred_audio_filepaths': 'audio_0.tar', 'is_tarred': True}
    data.update(sample_rate=SAMPLE_RATE, batch_size=1, shuffle=False, max_duration=0.9)
    found = sorted(round(100 * float(batch[0][0, 0])) for batch in build('ctc', train_ds=data)._train_dl)
    expected = sorted(10 * member + (offset or 0) for _, offset, member in listed if member is not None)
    assert found == expected, 'segments are missing or repeated'


def test_every_segment_is_read():
    check_each(read, [SEGMENTS])


def test_files_that_have_such_names_are_read_once():
    check_each(read, [FILES])
