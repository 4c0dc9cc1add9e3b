# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import gzip
import re
import shutil
from pathlib import Path

import pytest

from tests.collections.asr.bad_data.clips import (
    LOADERS,
    SAMPLE_RATE,
    clip,
    data_set,
    good_clips,
    lengths_read,
    milliseconds,
    outcomes,
    silent_clip,
)
from tests.collections.asr.ranks.models import build
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
every_loader = pytest.mark.parametrize('loader', LOADERS)


def lengths_and_growth(warm_up, *sets):
    """Each set's lengths, and how many MiB reading them all added to the peak."""

    def mebibytes(name):
        return int(re.search(rf'{name}:\s+(\d+)', Path('/proc/self/status').read_text())[1]) // 1024

    lengths_read(warm_up)
    Path('/proc/self/clear_refs').write_text('5')
    before = mebibytes('VmRSS')
    return outcomes(lengths_read, *sets), mebibytes('VmHWM') - before


@every_loader
def test_long_file_is_never_read_whatever_its_row_says(tmp_path, loader):
    long, short = silent_clip(tmp_path / 'long.wav', 7000), clip(tmp_path / 'short.v1.wav', 2)
    unusable = [[row | {'duration': value} for row in (long, short)] for value in (None, 0, -1, float('nan'), '')]
    absent = [{key: row[key] for key in ('audio_filepath', 'text')} for row in (long, short)]
    segments = [{'offset': 6000, 'duration': 2}, {'offset': 6998, 'duration': None}, {'duration': 2}]
    segments.append({'duration': 2, 'sampling_rate': SAMPLE_RATE})
    cases = [*unusable, absent, [long, short], *([long | fields] for fields in segments)]
    sets = [data_set(loader, tmp_path, rows, max_duration=20, on_bad_sample='error') for rows in cases]
    [(found, growth)] = run_ranks(1, lengths_and_growth, data_set(loader, tmp_path, good_clips(tmp_path, 2)), *sets)
    assert found == [[2000]] * len(cases), f'wrong utterances: {found}'
    assert growth < 50


@pytest.mark.parametrize('loader', ['tarred', 'lhotse-tarred'])
@pytest.mark.parametrize('source', ['gzip', 'pipe'])
def test_streamed_member_passes_in_bounded_memory(tmp_path, loader, source):
    good, long = good_clips(tmp_path, 2), [silent_clip(tmp_path / f'long{n}.wav', 5000) for n in range(3)]
    rows = [long[0], good[0], long[1] | {'duration': None}, long[2] | {'offset': 4000, 'duration': 2}, good[1]]
    data = data_set(loader, tmp_path, rows, max_duration=20, on_bad_sample='error')
    shard = Path(data['manifest_filepath']).with_name('audio_0.tar')
    if source == 'gzip':
        with shard.open('rb') as plain, gzip.open(f'{shard}.gz', 'wb', compresslevel=1) as packed:
            shutil.copyfileobj(plain, packed)
        Path(f'{shard}.gz').replace(shard)
    else:
        data['tarred_audio_filepaths'] = f'pipe:cat {shard}'
    [(found, growth)] = run_ranks(1, lengths_and_growth, data_set(loader, tmp_path, good), data)
    assert found == [[*milliseconds(good), 2000]] and growth < 50


def lengths_in(case):
    return lengths_read(*case)


@pytest.mark.parametrize('loader', ['plain', 'lhotse-tarred'])
def test_limit_depends_on_the_split_and_gives_way_to_max_duration(tmp_path, loader):
    data = data_set(loader, tmp_path, [silent_clip(tmp_path / 'long.wav', 3601)], on_bad_sample='error')
    cases = [(data, 'train'), (data, 'test'), (data | {'max_duration': float('inf')}, 'train')]
    [(training, *allowed)] = run_ranks(1, outcomes, lengths_in, *cases)
    assert 'long.wav' in training and 'max_duration' in training and allowed == [[3601000]] * 2


def test_long_member_may_still_be_cut_into_windows(tmp_path):
    data = data_set('lhotse-tarred', tmp_path, [clip(tmp_path / 'a.wav', 4.01)], max_duration=2)
    assert run_ranks(1, lengths_read, data | {'cut_into_windows_duration': 2}) == [[10, 2000, 2000]]


@every_loader
def test_batch_that_would_be_too_large_names_its_longest_file(tmp_path, loader):
    rows = [*good_clips(tmp_path, 3), clip(tmp_path / 'longest.wav', 10)]
    sets = [data_set(loader, tmp_path, rows, max_batch_mib=limit) for limit in (1, 2)]
    [(error, allowed)] = run_ranks(1, outcomes, lengths_read, *sets)
    assert 'longest.wav' in error and 'max_batch_mib' in error and allowed == milliseconds(rows)


def transcribed_seconds(path, use_lhotse):
    model = build('ctc', validation_ds={'manifest_filepath': None, 'defer_setup': True})
    settings = {'paths2audio_files': [path], 'temp_dir': '.', 'batch_size': 1, 'num_workers': 0}
    model._transcribe_input_manifest_processing([path], '.', model.get_transcribe_config())
    (batch,) = model._setup_transcribe_dataloader(settings | {'use_lhotse': use_lhotse})
    return batch[1].item() / SAMPLE_RATE


@pytest.mark.parametrize('use_lhotse', [True, False])
def test_transcription_loads_audio_past_the_training_limit(tmp_path, capsys, use_lhotse):
    path = silent_clip(tmp_path / 'long.wav', 3700)['audio_filepath']
    assert run_ranks(1, transcribed_seconds, path, use_lhotse) == [3700]
    assert 'long.wav' not in capsys.readouterr().out
