# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import gzip
import json
import locale
import random
import shutil
from pathlib import Path

import pytest

from tests.collections.asr.bad_data.clips import clip, data_set, good_clips, lengths_read, milliseconds, outcomes
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def saved_somehow(rows, rng):
    """The rows' bytes in a drawn form, and the line on which each row starts."""
    indent, in_array = rng.choice([None, None, 2]), rng.random() < 0.4
    text, lines = '\n' * rng.randrange(2) + '[' * in_array, []
    for index, row in enumerate(rows):
        if index:
            text += ',' * in_array + '\n' * rng.randint(not in_array, 3)
        lines.append(text.count('\n') + 1)
        row = row | {'duration': rng.choice([float, str])(row['duration'])}
        text += json.dumps(row, ensure_ascii=rng.random() < 0.2, indent=indent)
    text = (text + ']' * in_array + '\n' * rng.randrange(3)).replace('\n', rng.choice(['\n', '\r\n', '\r']))
    content = text.encode(rng.choice(['utf-8', 'utf-8', 'utf-8-sig', 'utf-16', 'utf-16-le', 'utf-16-be', 'utf-32']))
    return gzip.compress(content) if rng.random() < 0.3 else content, lines


def drawn_rows(rng):
    def text():
        return ''.join(rng.choices('ab é你😀"\\\n,]}{[\u2028\x85', k=rng.choice([0, 5, 40, 30000])))

    durations = [rng.randint(1, 9999) / 100 for _ in range(rng.randint(1, 8))]
    return [{'audio_filepath': '/a, [b].wav', 'duration': duration, 'text': text()} for duration in durations]


def read_by_all(path):
    from nemo.collections.asr.parts.utils.manifest_utils import read_manifest
    from nemo.collections.common.data.lhotse.nemo_adapters import LazyNeMoIterator
    from nemo.collections.common.parts.preprocessing.manifest import item_iter

    locale.setlocale(locale.LC_ALL, 'C')
    readers = [
        lambda: [(item['duration'], item['text']) for item in item_iter(path.split(','))],
        lambda: [(float(row['duration']), row['text']) for row in read_manifest(path)],
        lambda: [(cut.duration, cut.supervisions[0].text) for cut in LazyNeMoIterator(path, metadata_only=True)],
    ]
    return outcomes(lambda reader: reader(), *readers)


def read_files(folder, contents):
    paths = [folder / f'copy ({index}), [final].json' for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return zip(paths, run_ranks(1, outcomes, read_by_all, *map(str, paths))[0], strict=True)


def test_every_reader_gives_the_rows_however_they_were_saved(tmp_path):
    rng = random.Random(0)
    manifests = [drawn_rows(rng) for _ in range(80)]
    found = read_files(tmp_path, [saved_somehow(rows, rng)[0] for rows in manifests])
    for rows, (path, results) in zip(manifests, found, strict=True):
        assert results == [[(row['duration'], row['text']) for row in rows]] * 3, f'misread: {path.name}'


def test_error_gives_the_true_line_in_every_form(tmp_path):
    rng, contents, lines = random.Random(1), [], []
    for _ in range(40):
        rows = drawn_rows(rng)
        faulty = rng.randrange(len(rows))
        rows[faulty]['offset'] = '1,5'
        content, starts = saved_somehow(rows, rng)
        contents.append(content)
        lines.append(starts[faulty])
    for line, (path, (classic, _, lhotse)) in zip(lines, read_files(tmp_path, contents), strict=True):
        assert all(f"{path}', line {line}: offset is '1,5'" in error for error in (classic, lhotse))


def rows_of(path):
    from nemo.collections.asr.parts.utils.manifest_utils import read_manifest

    return read_manifest(path)


def test_rows_that_are_read_for_editing_keep_their_values(tmp_path):
    row = {'audio_filepath': 'a.wav', 'duration': '00:01:05', 'offset': '1.50'}
    (tmp_path / 'rows.json').write_text(json.dumps(row))
    assert run_ranks(1, rows_of, tmp_path / 'rows.json') == [[row]]


ROW = b'{"audio_filepath": "/a.wav", "duration": 1, "text": "a"}'
BROKEN = {
    'line 3: not valid JSON': ROW + b'\n\n{"audio_filepath": "cut\n' + ROW,
    'Also lines 3, 5.': b'\n'.join([ROW, b'a', b'b', ROW, b'c']),
    'line 4: not valid JSON': b'[\n' + ROW + b',\n{\n"text": oops},\n' + (ROW + b',\n') * 9000 + ROW + b']',
    'line 2: the JSON array is not closed': b'[' + ROW + b',\n' + ROW,
    'line 2: not UTF-8': ROW + b'\n' + ROW.replace(b'"a"', b'"caf\xe9"'),
    'damaged or cut short': gzip.compress(b'\n'.join([ROW] * 99))[:-20],
    'line 2: a row of over 16 MiB': ROW + b'\n{"text": "' + b'a' * 2**24 + b'"}',
    'line 1: a row of over 16 MiB': b'[{"text": "' + b'a' * 2**26 + b'"}]',
    'line 2: nested too deeply': ROW + b'\n{"text": ' + b'[' * 10**6,
    'line 1: nested too deeply': b'[{"text": ' + b'[' * 10**6,
}


def test_what_cannot_be_read_is_named(tmp_path):
    for words, (path, errors) in zip(BROKEN, read_files(tmp_path, BROKEN.values()), strict=True):
        assert all(words in error and path.name in error for error in errors), f'not named: {words} {errors}'


@pytest.mark.parametrize('loader', ['plain', 'tarred', 'lhotse', 'lhotse-tarred'])
def test_folder_may_have_brackets_and_commas(tmp_path, loader):
    folder = tmp_path / 'set (1), [final]'
    folder.mkdir()
    rows = [*good_clips(folder, 3), clip(folder / 'take (2), [b].wav', 1)]
    assert run_ranks(1, lengths_read, data_set(loader, folder, rows, shards=2)) == [milliseconds(rows)]


def test_commas_still_separate_manifests(tmp_path):
    rows = good_clips(tmp_path, 2)
    data = data_set('plain', tmp_path, rows)
    second = shutil.copy(data['manifest_filepath'], Path(tmp_path, 'a,b.json'))
    data['manifest_filepath'] += f',{second},{second}'
    assert run_ranks(1, lengths_read, data) == [milliseconds(rows * 3)]
