# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import numpy as np
import pytest

from tests.collections.asr.bad_data.clips import SAMPLE_RATE, clip, data_set, noise, outcomes, utterances
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

RATE = {'sampling_rate': SAMPLE_RATE}


@pytest.mark.parametrize(
    'fields, start, end',
    [
        pytest.param({'offset': 5, 'duration': 2} | RATE, 5, 7, id='late-offset'),
        pytest.param({'offset': 1, 'duration': 2} | RATE, 1, 3, id='early-offset'),
        pytest.param({'offset': 0, 'duration': 2} | RATE, 0, 2, id='zero-offset'),
        pytest.param({'duration': 2} | RATE, 0, 2, id='start-with-rate'),
        pytest.param({'duration': 2}, 0, 2, id='start'),
        pytest.param({'duration': 9.85}, 0, 10, id='rounded'),
        pytest.param({'duration': 9.85} | RATE, 0, 9.85, id='rounded-with-rate'),
    ],
)
def test_row_gives_the_audio_that_it_asks_for(tmp_path, fields, start, end):
    data = data_set('lhotse', tmp_path, [clip(tmp_path / 'long.wav', 10, subtype='FLOAT') | fields])
    [[found]] = run_ranks(1, outcomes, utterances, data)
    wanted = noise(10)[start * SAMPLE_RATE : round(end * SAMPLE_RATE)]
    assert isinstance(found, list) and np.array_equal(found[0][0], wanted), 'wrong audio'


def survives_saving(manifest):
    from lhotse import CutSet

    from nemo.collections.common.data.lhotse.nemo_adapters import LazyNeMoIterator

    cuts = CutSet(LazyNeMoIterator(manifest))
    cuts.to_file('cuts.jsonl')
    return list(cuts) == list(CutSet.from_file('cuts.jsonl'))


def test_cuts_can_still_be_saved(tmp_path):
    data = data_set('lhotse', tmp_path, [clip(tmp_path / 'a.wav', 1) | RATE])
    assert run_ranks(1, survives_saving, data['manifest_filepath']) == [True]
