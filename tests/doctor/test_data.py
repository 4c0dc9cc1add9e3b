# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import gzip
import json
import os
import signal
import tarfile
from pathlib import Path

import numpy as np
import pytest

from tests.collections.asr.bad_data.clips import clip, data_set, good_clips, noise
from tests.collections.asr.bad_data.runs import faulty_rows, missing_rows, run_each
from tests.collections.asr.tone_corpus import write_tokenizer
from tests.doctor.calls import assert_offers, doctor, here
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def write(path, rows):
    path.write_text(''.join(f'{row if isinstance(row, str) else json.dumps(row)}\n' for row in rows))
    return path


def lines_of(answer, level='fault'):
    return [finding['line'] for finding in answer.found(level) if finding.get('line')]


def test_command_exists():
    assert_offers('data')


def test_findings_are_those_of_training(tmp_path):
    rows = [row for row, _ in faulty_rows(tmp_path).values()]
    rows += [clip(tmp_path / 'early.wav', 1) | {'duration': 3}, *good_clips(tmp_path, 4)]
    rows += [clip(tmp_path / 'unmeasured.wav', 1) | {'duration': None}]
    sets = [data_set(loader, tmp_path, rows, shards=2, on_bad_sample='skip') for loader in ('plain', 'tarred')]
    (runs,) = run_ranks(1, run_each, sets)
    for data, run in zip(sets, runs, strict=True):
        call = 'data', data['manifest_filepath'], '--json'
        decoded, headers = doctor([*call, '--decode'], call)
        met = sorted((entry['line'], entry['action'], entry['cause']) for entry in run.report)
        assert len(met) == 12
        assert [(fault['line'], fault['action'], fault['cause']) for fault in decoded.found()] == met
        assert (decoded.status, decoded.json['rows'], decoded.json['good']) == (1, 17, 5)
        unseen = {Path(rows[line - 1]['audio_filepath']).stem for line in {*lines_of(decoded)} - {*lines_of(headers)}}
        assert unseen == {'cut', 'nan', 'enormous'}
        assert not any('Mend or remove' in fault['fix'] for fault in decoded.found())


def test_rows_that_would_stop_training_are_all_listed_as_plain_text(tmp_path):
    good, stereo = clip(tmp_path / 'good.wav', 1), clip(tmp_path / 'stereo.wav', np.stack([noise(1)] * 2, 1))
    os.mkfifo(tmp_path / 'pipe.wav')
    odd = '[bold]\x1b[2J\u202e\n\ud800.wav'
    rows = [good, '{"audio_filepath": ', '', '[1]', {'text': 'do'}, stereo, good | {'audio_filepath': odd}]
    rows += [{'audio_filepath': 'pipe.wav'}, good | {'offset': '1,5'}, good | {'offset': [1]}, good]
    call = 'data', write(tmp_path / 'rows.json', rows)
    text, listed, averaged, lhotse = doctor(
        call, *([*call, '--json', *more] for more in ([], ['--channel-selector', 'average'], ['--lhotse']))
    )
    assert (listed.found()[3]['action'], lhotse.found()[3]['action']) == ('stops', 'used')
    assert lines_of(listed) == [2, 4, 5, 6, 7, 8, 9, 10] and lines_of(averaged) == [2, 4, 5, 7, 8, 9, 10]
    assert listed.found()[4]['audio_filepath'] == odd
    assert r'rows.json:7 ([bold]\x1b[2J\u202e\n\ud800.wav): the file is missing' in text.out
    assert text.out.endswith('8 faults.\n') and not {'\x1b', '\u202e'} & set(text.out + text.err + listed.out)


def test_clean_data_gives_a_histogram_and_outliers(tmp_path):
    tokenizer, one, three = write_tokenizer(tmp_path), clip(tmp_path / 'one.wav', 1), clip(tmp_path / 'three.wav', 3)
    with tarfile.open(tmp_path / 'model.nemo', 'w') as archive:
        archive.add(tokenizer / 'tokenizer.model', './0a_tokenizer.model')
    rows = [one] * 1200 + [one | {'text': 'do re ' * 10}, three | {'text': 'do'}, one | {'text': ''}]
    call = 'data', write(tmp_path / 'rows.json', rows), '--json', '--tokenizer'
    answer, alone, ctc = doctor(
        [*call, tokenizer, '--jobs', 2],
        [*call, tmp_path / 'model.nemo', '--jobs', 1],
        [*call, tokenizer, '--ctc-subsampling', 8, '--max-duration', 2],
    )
    assert answer.status == 0 and answer.json == alone.json
    assert [(bin['from'], bin['utterances']) for bin in answer.json['durations']] == [(1, 1202), (2, 1)]
    assert lines_of(answer, 'note') == [1201, 1202] and answer.json['empty_transcripts'] == 1
    assert lines_of(ctc) == [1201] and ctc.json['filtered'] == 1


def test_wrong_mount_says_that_training_would_stop(tmp_path):
    rows = missing_rows(tmp_path, 101) + good_clips(tmp_path, 1) * 99
    (answer,) = doctor(['data', write(tmp_path / 'rows.json', rows), '--json'])
    assert answer.json['faults'] == 101 and '50.5%' in answer.found('note')[0]['cause']


def test_clean_manifest_keeps_lines_and_resolves(tmp_path):
    good_clips(tmp_path, 2)
    (tmp_path / 'elsewhere').mkdir()
    kept = ['{"text":"é ",  "audio_filepath": "good0.wav", "duration": 5e-1}']
    kept += [json.dumps({'audio_filepath': str(tmp_path / 'good1.wav'), 'text': 'do'})]
    rows = [kept[0], '{"audio_filepath": "gone.wav"}', kept[1]]
    manifest, array = write(tmp_path / 'rows.json', rows), write(tmp_path / 'array.json', [f"[{','.join(rows)}]"])
    targets = [tmp_path / name for name in ('clean.json', 'clean.json.gz', 'elsewhere/clean.json')]
    sources = manifest, array, manifest
    written = doctor(*(['data', source, '--write-clean', out] for source, out in zip(sources, targets, strict=True)))
    assert [answer.status for answer in written] == [1, 1, 1]
    assert targets[0].read_text().splitlines() == kept
    assert gzip.decompress(targets[1].read_bytes()).decode().splitlines() == kept
    assert targets[2].read_text().splitlines() == [kept[0].replace('good0', f'{tmp_path}/good0'), kept[1]]
    again = doctor(['data', *targets, '--json'], ['data', manifest, '--write-clean', targets[0]])
    assert (again[0].status, again[0].json['good'], again[1].status) == (0, 6, 1)


def test_wrong_calls_change_nothing(tmp_path):
    manifest = write(tmp_path / 'rows.json', good_clips(tmp_path, 1) + missing_rows(tmp_path, 1))
    tarred = write(tmp_path / 'tarred.json', [{'audio_filepath': 'a.wav', 'shard_id': 0}])
    (tmp_path / 'link.json').symlink_to(manifest)
    os.link(manifest, tmp_path / 'twin.json')
    (tmp_path / 'latin.json').write_bytes(manifest.read_bytes() + b'{"text": "\xe9"}\n')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    targets = 'rows.json', 'link.json', 'twin.json', 'good0.wav', 'no/folder.json', '.'
    calls = [[manifest, '--write-clean', tmp_path / name] for name in targets]
    calls += [[tmp_path / 'absent.json'], [tarred], [manifest, '--tokenizer', manifest], [manifest, '--jobs', 0]]
    unreadable = ['data', tmp_path / 'latin.json', '--write-clean', tmp_path / 'clean.json']
    *answers, last = doctor(*(['data', *call] for call in calls), unreadable)
    assert [(answer.status, answer.out, 'nemo-doctor' in answer.err) for answer in answers] == [(2, '', True)] * 10
    assert last.status == 1 and 'line 3: not UTF-8' in last.out and 'it was not written' in last.out
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_damaged_shards_and_lhotses_names(tmp_path):
    manifest = Path(data_set('tarred', tmp_path, good_clips(tmp_path, 6), shards=3)['manifest_filepath'])
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    segments = [rows[0] | {'audio_filepath': 'good0-sub1.wav', 'offset': 0.1, 'duration': 0.2}]
    segments += [rows[2] | {'_skipme': 1, 'text': 7}, rows[3] | {'shard_id': 0}, *rows[4:]]
    call = 'data', write(manifest.with_name('segments.json'), segments), '--lhotse', '--json'
    lhotse, lenient = doctor(call, [*call, '--skip-missing-manifest-entries'])
    assert lenient.found() == lhotse.found()[:1]
    assert [(fault['line'], fault['audio_filepath']) for fault in lhotse.found()] == [
        (3, 'good3.wav'),
        (None, 'good1.wav'),
        (None, 'good3.wav'),
    ]
    os.truncate(manifest.with_name('audio_1.tar'), 12000)
    manifest.with_name('audio_2.tar').unlink()
    (answer,) = doctor(['data', manifest, '--json', '--tars', manifest.with_name('audio_{0..2}.tar')])
    assert lines_of(answer) == [4, 5, 6] and answer.json['faults'] == 5
    assert all("can't be read to the end" in fault['cause'] for fault in answer.found())


def check_with_a_crashing_decoder(manifest):
    import soundfile

    open_file = soundfile.SoundFile.__init__

    def crash(self, file, *arguments, **options):
        if 'crash.wav' in str(file):
            os.kill(os.getpid(), signal.SIGKILL)
        open_file(self, file, *arguments, **options)

    soundfile.SoundFile.__init__ = crash
    return here('data', manifest, '--json')


def test_file_that_kills_its_reader_is_named(tmp_path):
    rows = [*good_clips(tmp_path, 2), clip(tmp_path / 'crash.wav', 1), *missing_rows(tmp_path, 1)]
    (answer,) = run_ranks(1, check_with_a_crashing_decoder, write(tmp_path / 'rows.json', rows))
    assert lines_of(answer) == [3, 4] and 'crashed' in answer.found()[0]['cause'] and answer.json['good'] == 2
