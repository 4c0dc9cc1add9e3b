# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import json
from pathlib import Path

import pytest

from tests.multirank import run_ranks

pytestmark = pytest.mark.unit


def index(rows):
    from nemo.collections.common.parts.preprocessing.collections import ASRAudioText

    rows = ({'audio_filepath': f'{name}.wav', 'offset': offset, 'duration': 1, 'text': ''} for name, offset in rows)
    Path('rows.json').write_text(''.join(json.dumps(row) + '\n' for row in rows))
    return dict(ASRAudioText('rows.json', parser=list, index_by_file_id=True).mapping)


def test_segments_are_listed_under_their_member():
    (mapping,) = run_ranks(1, index, [('a-sub1', 2), ('a', 0), ('b-sub7', 1), ('c-sub1', None)])
    expected = {'a': [0, 1], 'a-sub1': [0], 'b': [2], 'b-sub7': [2], 'c-sub1': [3]}
    assert mapping == expected, 'the index lacks segments'
