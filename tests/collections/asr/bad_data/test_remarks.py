# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import json

import pytest

from tests.collections.asr.bad_data.clips import LOADERS, clip, data_set, good_clips
from tests.collections.asr.bad_data.runs import run, run_each
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def unlabelled(row):
    return {key: value for key, value in row.items() if key != 'text'}


@pytest.mark.parametrize('loader', LOADERS)
def test_odd_rows_are_used_and_named(loader, tmp_path):
    rows = [unlabelled(clip(tmp_path / 'unlabelled.wav', 0.7)), clip(tmp_path / 'silence.wav', 0.8, text='')]
    rows += [clip(tmp_path / 'open.wav', 2) | {'offset': 1.1, 'duration': None}, *good_clips(tmp_path, 1)]
    ((found,),) = run_ranks(1, run_each, [data_set(loader, tmp_path, rows)])
    assert found.named('used') == ['open', 'unlabelled'], 'the rows are not named'
    assert {entry['line']: entry['cause'].split(',')[0] for entry in found.report} == {
        1: 'the row has no transcript',
        3: 'the segment has no duration',
    }
    assert found.lengths == [500, 700, 800, 900]


def test_a_set_without_transcripts_does_not_fill_the_report(tmp_path):
    rows = [unlabelled(clip(tmp_path / 'short.wav', 0.2))] * 120
    ((found,),) = run_ranks(1, run_each, [data_set('plain', tmp_path, rows, batch_size=60)])
    assert [entry['line'] for entry in found.report] == list(range(1, 101)) and len(found.lengths) == 120


def test_report_escapes_what_a_terminal_would_act_on(tmp_path):
    name = 'ä\x9b2J\u2028\u202e.wav'
    rows = [unlabelled(clip(tmp_path / name, 0.7)), *good_clips(tmp_path, 1)]
    run_ranks(1, run_in, tmp_path, data_set('plain', tmp_path, rows))
    (line,) = (tmp_path / 'bad_samples.jsonl').read_text(encoding='utf-8').splitlines()
    assert r'ä\u009b2J\u2028\u202e.wav' in line and json.loads(line)['audio_filepath'].endswith(name)


def run_in(folder, data):
    run(data, folder=folder)
