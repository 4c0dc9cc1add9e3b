# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
from pathlib import Path

import pytest

from tests.collections.asr.bad_data.clips import data_set, good_clips, milliseconds, outcomes
from tests.collections.asr.memory.manifests import large_manifest, write_rows
from tests.collections.asr.ranks.models import build
from tests.collections.asr.tone_corpus import SAMPLE_RATE
from tests.collections.common.manifest.test_stored_manifests import objects_for_each_row
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def test_no_objects_for_each_row(tmp_path):
    data = data_set('lhotse-tarred', tmp_path, good_clips(tmp_path, 50), shards=50)
    large_manifest(data['manifest_filepath'], 5000)
    [objects] = run_ranks(1, objects_for_each_row, data, 5000)
    assert objects < 0.5, f'{objects:.0f} objects for each manifest row, which every worker would copy'


def read_without_the_manifest(data):
    loader = build('ctc', train_ds=data).train_dataloader()
    os.unlink(data['manifest_filepath'])
    return sorted(round(1000 * length / SAMPLE_RATE) for batch in loader for length in batch[1].tolist())


def test_shards_may_be_interleaved_and_the_manifest_deleted(tmp_path):
    rows = good_clips(tmp_path, 9)
    data = data_set('lhotse-tarred', tmp_path, rows, shards=3, num_workers=1)
    lines = Path(data['manifest_filepath']).read_text().splitlines(keepends=True)
    lines[4] = lines[4].replace('{', '{"score": NaN, ')
    Path(data['manifest_filepath']).write_text(''.join(lines[::2] + lines[1::2]))
    assert run_ranks(1, read_without_the_manifest, data) == [milliseconds(rows)]


def load(rows):
    from nemo.collections.common.data.lhotse.nemo_adapters import LazyNeMoTarredIterator

    return len(LazyNeMoTarredIterator(write_rows('rows.json', rows), 'audio_0.tar'))


def test_errors_come_at_load_time():
    good = {'audio_filepath': 'a.wav', 'shard_id': 0}
    [results] = run_ranks(1, outcomes, load, [good, good], [good, {'audio_filepath': 'b'}], [good, {'shard_id': 0}])
    assert results[0] == 2
    assert 'line 2: the row has no shard_id' in results[1]
    assert 'line 2: ValueError: the row has no audio_filepath' in results[2]
