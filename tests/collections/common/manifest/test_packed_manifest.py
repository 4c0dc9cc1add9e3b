# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Reading a collection costs a forked DataLoader worker no memory, and gives what a list would."""

import copy
import gc
import json
import pickle
import random
import re
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import DataLoader

from nemo.collections.common.parts.preprocessing import collections, parsers

pytestmark = pytest.mark.unit
ROWS = 40_000  # a worker also dirties a fixed number of pages, which depends on what the process did before
USAGE = Path('/proc/self/smaps_rollup')
TEXT = {'parser': parsers.make_parser(list(' adeimor'))}
INDEXED = {'index_by_file_id': True}
OPTIONS = {
    'ASRAudioText': TEXT | INDEXED,
    'ASRVideoText': TEXT | INDEXED,
    'ASRFeatureText': TEXT | INDEXED,
    'ASRSpeechLabel': INDEXED,
    'ASRFeatureLabel': INDEXED,
    'AudioCollection': {'audio_to_manifest_key': {'input': ['audio_filepath', 'video_filepath']}},
}


def write_manifest(folder, count):
    with open(path := folder / 'rows.json', 'w') as file:
        for n in range(count):
            row = {f'{kind}_filepath': f'/data/{n}.{kind}' for kind in ('audio', 'video', 'feature')}
            print(json.dumps(row | {'duration': 1 + n % 7 / 8, 'text': 'do re mi ' * 4, 'label': f'é{n}'}), file=file)
    return str(path)


def as_lists(monkeypatch, make):
    with monkeypatch.context() as patch:
        patch.setenv('NEMO_MANIFEST_LISTS', '1')
        return make()


def private_bytes():
    return 1024 * int(re.search(r'Private_Dirty:\s*(\d+)', USAGE.read_text())[1])


def growth_over_an_epoch(collection):
    def read(positions):
        for position in positions:
            tuple(collection[position])
            getattr(collection, 'mapping', {}).get(str(position))

    gc.disable()  # a full collection copies pages too, whatever the dataset holds
    read(range(100))
    before = private_bytes()
    read(range(ROWS))
    return (private_bytes() - before) / ROWS


@pytest.mark.skipif(not USAGE.exists(), reason="needs Linux's account of private pages")
@pytest.mark.parametrize('name', ['ASRAudioText'])
def test_forked_worker_does_not_grow(tmp_path, monkeypatch, name):
    manifest = write_manifest(tmp_path, ROWS)
    collection = getattr(collections, name)(manifest, **OPTIONS[name])
    options = {'num_workers': 1, 'multiprocessing_context': 'fork', 'collate_fn': growth_over_an_epoch}
    [growth] = DataLoader([collection], batch_size=None, **options)
    assert growth < 40, f'the worker copied {growth:.0f} bytes for each manifest row'

    listed = as_lists(monkeypatch, lambda: getattr(collections, name)(manifest, **OPTIONS[name]))
    assert type(listed.data) is list and len(listed) == ROWS
    assert collection == listed and repr(collection) == repr(listed) and type(collection[0]) is listed.OUTPUT_TYPE
    assert getattr(collection, 'mapping', None) == getattr(listed, 'mapping', None)


@pytest.mark.parametrize('name', sorted(OPTIONS.keys() - {'ASRAudioText'}))
def test_other_collections_are_plain_lists_and_dicts(tmp_path, name):
    made = getattr(collections, name)(write_manifest(tmp_path, 3), **OPTIONS[name])
    assert type(made.data) is list and type(getattr(made, 'mapping', {})) is dict and len(made) == 3


Entry = namedtuple('Entry', collections.AudioText.OUTPUT_TYPE._fields)


class PicklableAudioText(collections.ASRAudioText):
    OUTPUT_TYPE = Entry


EDITS = {
    'sort': lambda made: made.sort(key=lambda entry: -entry.duration),
    'shuffle': lambda made: random.Random(0).shuffle(made.data),
    'filter': lambda made: setattr(made, 'data', [entry for entry in made.data if entry.duration > 1] + made.data),
    'append': lambda made: made.append(made.pop(3)),
    'assign': lambda made: made.__setitem__(2, made[2]._replace(text_tokens=[7])),
    'delete': lambda made: made.data.__delitem__(slice(5, 9)),
    'entry': lambda made: made[4].text_tokens.append(99),
    'held entries': lambda made: [entry.text_tokens.reverse() for entry in list(made)],
    'entry, then sort': lambda made: (made[-1].text_tokens.clear(), made.reverse(), made[1].text_tokens.pop()),
    'copy of tokens': lambda made: copy.copy(made[4].text_tokens).clear(),
    'positions': lambda made: made.mapping['3'].append(0),
    'mapping': lambda made: made.mapping.update(new=made.mapping.popitem()),
}


@pytest.mark.parametrize('edit', EDITS)
def test_edits_last_as_in_a_list(tmp_path, monkeypatch, edit):
    def edited():
        made = PicklableAudioText(write_manifest(tmp_path, 20), **TEXT, **INDEXED)
        EDITS[edit](made)
        versions = made, copy.copy(made), copy.deepcopy(made), pickle.loads(pickle.dumps(made))
        return [repr((list(version), version.mapping)) for version in versions]

    assert edited() == as_lists(monkeypatch, edited)


def test_nested_edits_last(tmp_path):
    made = collections.AudioCollection(write_manifest(tmp_path, 3), **OPTIONS['AudioCollection'])
    files = made[1].audio_files['input']
    made[1].audio_files['target'] = 'clean.wav'
    del files[0], files
    assert made[1].audio_files == {'input': ['/data/1.video'], 'target': 'clean.wav'}


def test_shared_and_foreign_values_stay_themselves():
    for tokens in ([1], np.arange(3)):
        made = collections.Text(['a', 'b'], parser=lambda _, tokens=tokens: tokens)
        assert made[0].tokens is made[1].tokens is tokens


def test_file_ids_with_one_checksum_stay_apart():
    made = collections.FeatureLabel(['plumless.pt', 'buckeroo.pt'], ['a', 'b'], [1, 2], **INDEXED)
    assert made.mapping == {'plumless': 0, 'buckeroo': 1} and 'other' not in made.mapping and 0 not in made.mapping
