# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.collections.asr.bad_data.clips import clip, data_set, good_clips, noise
from tests.collections.asr.bad_data.runs import missing_rows
from tests.collections.asr.tone_corpus import write_tokenizer
from tests.doctor.calls import assert_offers, doctor
from tests.doctor.test_data import lines_of, write
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def write_cuts(rows, folder):
    """As a manifest, and as Shar with two cuts a shard."""
    import lhotse

    cuts = [lhotse.Recording.from_file(row['audio_filepath']).to_cut() for row in rows]
    for cut in cuts:
        cut.supervisions = [lhotse.SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, text='do re')]
    lhotse.CutSet(cuts).to_file(folder / 'cuts.jsonl.gz')
    (folder / 'shar').mkdir()
    lhotse.CutSet(cuts).to_shar(folder / 'shar', {'recording': 'flac'}, shard_size=2)
    return str(folder / 'cuts.jsonl.gz'), str(folder / 'shar')


def recipe(folder, **model):
    path = folder / f'{len(list(folder.iterdir()))}.yaml'
    path.write_text(json.dumps({'model': model, 'trainer': {'devices': 1, 'limit_train_batches': 2}}))
    return path


def test_lhotses_own_data_is_checked(tmp_path):
    assert_offers('data')
    ((cuts, shar),) = run_ranks(1, write_cuts, good_clips(tmp_path, 4), tmp_path)
    listed = write(tmp_path / 'input_cfg.yaml', [[{'type': 'lhotse', 'cuts_path': cuts}]])
    calls = [['data', path, '--json', *more] for path in (cuts, shar, listed) for more in ([], ['--decode'])]
    answers = doctor(*calls)
    assert [answer.status for answer in answers] == [0] * 6, 'good data is taken for bad'
    assert [answer.json['good'] for answer in answers] == [4] * 6

    (tmp_path / 'good1.wav').unlink()
    os.truncate(tmp_path / 'good2.wav', 2000)
    os.truncate(Path(shar, 'recording.000001.tar'), 3000)
    of_cuts, _, of_shar, *_ = doctor(*calls[:3])
    assert lines_of(of_cuts) == [2, 3] and of_cuts.found()[0]['cause'] == 'the file is missing'
    assert [(Path(fault['file']).name, fault['action']) for fault in of_shar.found()] == [
        ('cuts.000001.jsonl.gz', 'stops')
    ]


def test_recipe_with_no_data_that_can_be_checked_is_not_passed(tmp_path):
    of_fastpitch = {'dataset': {'manifest_filepath': 'train.json'}, 'dataloader_params': {'batch_size': 2}}
    assert doctor(['data', recipe(tmp_path, train_ds=of_fastpitch)])[0].status == 2


def test_nested_sources_get_their_counts_and_shares(tmp_path):
    rows = good_clips(tmp_path, 4)
    ((cuts, shar),) = run_ranks(1, write_cuts, rows[:3], tmp_path)
    tarred = data_set('tarred', tmp_path, rows)
    tarred = {key: tarred[key] for key in ('manifest_filepath', 'tarred_audio_filepaths')}
    group = [{'type': 'lhotse_shar', 'shar_path': shar, 'weight': 1}, {'type': 'nemo_tarred', 'weight': 3, **tarred}]
    text = {'type': 'txt', 'paths': str(write(tmp_path / 'lines.txt', ['do'])), 'language': 'en', 'weight': 1}
    sources = [{'type': 'group', 'input_cfg': group, 'weight': 4}]
    lhotse = {'use_lhotse': True, 'batch_size': 2, 'num_workers': 0, 'sample_rate': 8000}
    sections = {'train_ds': lhotse | {'input_cfg': sources}, 'validation_ds': lhotse | {'cuts_path': cuts}}
    counted = recipe(tmp_path, **sections)
    sources.append(text)
    data, config = doctor(['data', recipe(tmp_path, **sections), '--json'], ['config', counted, '--json'])
    assert data.status == 0
    assert [(one['checked'], one['utterances'], round(one['share'], 3)) for one in data.json['sources']] == [
        (True, 3, 0.2),
        (True, 4, 0.6),
        (False, 0, 0.2),
        (True, 3, 1),
    ]
    assert data.json['sources'][1]['hours'] * 3600 == pytest.approx(sum(row['duration'] for row in rows))
    assert any('LhotseTextAdapter was not checked' in note['cause'] for note in data.found('note'))
    assert [loader['utterances'] for loader in config.json['loaders']] == [7, 3]


def test_recipe_gives_the_limits_the_tokenizer_the_channels_and_the_policy(tmp_path):
    stereo = clip(tmp_path / 'stereo.wav', np.stack([noise(1)] * 2, 1))
    wordy, unlabelled = clip(tmp_path / 'wordy.wav', 1, text='do re ' * 10), clip(tmp_path / 'bare.wav', 1)
    del unlabelled['text']
    rows = [stereo, wordy, *missing_rows(tmp_path, 1), *missing_rows(tmp_path, 1, duration=30), unlabelled]
    train = data_set('plain', tmp_path, rows, max_duration=20, channel_selector='average')
    validation = data_set('plain', tmp_path, missing_rows(tmp_path, 1))
    model = {'decoder': {}, 'encoder': {'subsampling_factor': 8}, 'train_ds': train, 'validation_ds': validation}
    call = (
        'data',
        recipe(tmp_path, tokenizer={'type': 'bpe', 'dir': str(write_tokenizer(tmp_path))}, **model),
        '--json',
    )
    answer, strict, gone = doctor(
        call, [*call, '+model.train_ds.on_bad_sample=error'], [*call, 'model.validation_ds.manifest_filepath=gone']
    )
    assert [(fault['line'], fault['action']) for fault in answer.found()] == [
        (2, 'used'),
        (3, 'skipped'),
        (1, 'stops'),
    ]
    assert lines_of(answer, 'note') == [5] and answer.json['filtered'] == 1
    assert [fault['action'] for fault in strict.found()] == ['used', 'stops', 'stops']
    assert gone.found()[-1]['where'] == 'gone'


@pytest.mark.skipif(bool(shutil.which('sph2pipe')), reason="Lhotse reads SPHERE with this program")
def test_audio_is_read_by_the_loaders_own_decoder(tmp_path):
    manifest = write(tmp_path / 'rows.json', [clip(tmp_path / 'a.sph', 1, format='NIST')])
    options = [], ['--decode'], ['--lhotse'], ['--lhotse', '--decode']
    assert [answer.status for answer in doctor(*(['data', manifest, *more] for more in options))] == [0, 0, 1, 1]
