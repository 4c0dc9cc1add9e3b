# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A collection holds no object for each utterance, and reads as if it did."""

import copy
import gc
import json
import os
import pickle
import random
import sys
import tracemalloc
from pathlib import Path

import pytest

from tests.collections.asr.bad_data.clips import clip, data_set, outcomes
from tests.collections.asr.memory.manifests import collection, large_manifest, write_rows
from tests.collections.asr.ranks.models import build
from tests.collections.common.bad_samples.test_machine_faults import assert_late_file_is_trained_on
from tests.collections.common.manifest.drawn_collections import _parser, drawn_collections
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
ROW = {'audio_filepath': '/a.wav', 'duration': 1, 'text': 'do', 'lang': 'en'}


def objects_for_each_row(data, rows):
    from omegaconf import OmegaConf

    model = build('ctc', train_ds=data)
    first = model.train_dataloader()
    gc.collect()
    before = sys.getallocatedblocks()
    model.setup_training_data(OmegaConf.create(data))
    gc.collect()
    assert model.train_dataloader() is not first
    return (sys.getallocatedblocks() - before) / rows


@pytest.mark.parametrize('loader', ['plain', 'tarred'])
def test_no_objects_for_each_row(tmp_path, loader):
    data = data_set(loader, tmp_path, [clip(tmp_path / 'u0.wav', 1)])
    large_manifest(data['manifest_filepath'], 5000)
    [objects] = run_ranks(1, objects_for_each_row, data, 5000)
    assert objects < 0.5, f'{objects:.0f} objects for each manifest row, which every worker would copy'


def peak_of_loading(manifest):
    collection(manifest)
    tracemalloc.start()
    count = len(collection(manifest))
    return tracemalloc.get_traced_memory()[1] / count


def test_loading_makes_no_objects_for_each_row(tmp_path):
    [peak] = run_ranks(1, peak_of_loading, large_manifest(tmp_path / 'rows.json', 20_000))
    assert peak < 400, f'loading took {peak:.0f} bytes for each manifest row'


def test_entries_are_those_of_a_list(tmp_path):
    [stored], [listed] = (
        run_ranks(1, drawn_collections, range(30), tmp_path, NEMO_MANIFEST_LISTS=value) for value in '01'
    )
    assert stored == listed
    assert sum(map(len, stored)) > 3000


def edit(manifest, as_lists):
    os.environ['NEMO_MANIFEST_LISTS'] = as_lists
    edits = [
        lambda made: made.sort(key=lambda entry: -entry.duration),
        lambda made: random.Random(0).shuffle(made.data),
        lambda made: made.data.append(made.pop(3)),
        lambda made: made.__setitem__(2, made[2]._replace(text_tokens=[7])),
        lambda made: made.__delitem__(slice(5, 50)),
        lambda made: made.__iadd__(made.data[:3]),
        lambda made: setattr(made, 'data', [None] + made.data + made.data * 2),
        lambda made: made[4].text_tokens.append(99),
        lambda made: [entry.text_tokens.reverse() for entry in made],
        lambda made: [tokens.clear() for tokens in [entry.text_tokens for entry in made][:5]],
        lambda made: made.mapping['u3'].append(0),
        lambda made: made.mapping.update(new=made.mapping.pop('u5')),
        lambda made: made.clear(),
    ]
    results = []
    for change in edits:
        made = collection(manifest, index_by_file_id=True)
        change(made)
        for version in (made, made, copy.copy(made), copy.deepcopy(made), pickle.loads(pickle.dumps(made))):
            results.append(repr((list(version), dict(version.mapping))))
    return results


def test_edits_last(tmp_path):
    manifest = large_manifest(tmp_path / 'rows.json', 100)
    assert run_ranks(1, edit, manifest, '0') == run_ranks(1, edit, manifest, '1')


def read_as_a_sequence(manifest):
    made = collection(manifest, index_by_file_id=True)
    entries = list(made)
    assert made == entries and entries == made.data and made.data != entries[1:]
    assert made[2:5] == entries[2:5] and made[-1] is entries[-1] and made.index(entries[7]) == 7
    assert random.Random(0).sample(made.data, 3) == random.Random(0).sample(entries, 3)
    assert 'u100' not in made.mapping and 3 not in made.mapping and len(made.mapping) == 100
    with pytest.raises(IndexError):
        made[100]
    return type(entries[0]) is made.OUTPUT_TYPE, json.loads(json.dumps(entries[1]))[:3]


def test_reads_as_a_sequence(tmp_path):
    manifest = large_manifest(tmp_path / 'rows.json', 100)
    assert run_ranks(1, read_as_a_sequence, manifest) == [(True, [1, 'u1.wav', 0.51])]


def mapping_of(manifest):
    return dict(collection(manifest, index_by_file_id=True).mapping)


def test_file_ids_with_one_hash_stay_apart(tmp_path):
    names = ['plumless', 'buckeroo', 'plumless']  # equal in CRC-32
    manifest = write_rows(tmp_path / 'rows.json', [ROW | {'audio_filepath': f'{name}.wav'} for name in names])
    assert run_ranks(1, mapping_of, manifest) == [{'plumless': [0, 2], 'buckeroo': [1]}]


def load_with_a_late_line(line):
    Path('rows.json').write_text(f'{json.dumps(ROW)}\n' * 1500 + f'{line}\n{json.dumps(ROW)}\n')
    return len(collection('rows.json', _parser('aggregate', Path())))


def test_errors_come_at_load_time():
    faults = {
        json.dumps(ROW)[:-1]: 'line 1501: not valid JSON',
        json.dumps(ROW) * 2: 'line 1501: not valid JSON',
        json.dumps(ROW)[:-1] + ', "unread": [01]}': 'line 1501: not valid JSON',
        json.dumps(ROW)[:-1] + ', "unread": "\\x"}': 'line 1501: not valid JSON',
        json.dumps(ROW) * 2 + '\n' + json.dumps(ROW, indent=0): 'line 1501: not valid JSON',
        '{"duration": 1, "text": "do"}': 'line 1501: ValueError',
        json.dumps(ROW | {'audio_filename': None}): 'line 1501: ValueError',
        json.dumps(ROW | {'rttm_filepath': 3}): 'line 1501: ValueError',
        '{"audio_filepath": "a", "duration": 1, "text_filepath": "gone.txt"}': 'line 1501: FileNotFoundError',
        json.dumps(ROW | {'lang': None}): 'line 1501: the row has no lang',
        json.dumps(ROW | {'lang': 'xx'}): "KeyError: 'xx'",
    }
    [errors] = run_ranks(1, outcomes, load_with_a_late_line, *faults)
    for error, words in zip(errors, faults.values(), strict=True):
        assert words in error


def read_after_changes(folder):
    os.chdir(folder)
    made = collection(['sub/first.json', 'sub/second.json'])
    Path('sub/first.json').write_text('{}\n')
    Path('sub/second.json').unlink()
    os.chdir('/')
    return len(made), made[4999].audio_file, made[5000].audio_file


def test_later_changes_to_manifests_and_the_working_folder_do_nothing(tmp_path):
    (tmp_path / 'sub').mkdir()
    for name in ('first', 'second'):
        large_manifest(tmp_path / f'sub/{name}.json', audio=f'{name}.wav')
        (tmp_path / f'sub/{name}.wav').touch()
    expected = 10000, str(tmp_path / 'sub/first.wav'), str(tmp_path / 'sub/second.wav')
    assert run_ranks(1, read_after_changes, tmp_path) == [expected]


def test_row_whose_duration_is_unknown_at_load_time_is_batched(tmp_path):
    assert_late_file_is_trained_on(tmp_path, use_semi_sorted_batching=True, drop_last=False)
