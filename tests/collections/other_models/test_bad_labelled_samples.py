# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import json
from pathlib import Path

import pytest

from tests.collections.asr.bad_data import clips
from tests.collections.asr.bad_data.runs import run as run_asr
from tests.collections.other_models.corpus import corrupt, data_set, lengthen
from tests.collections.other_models.faults import SKIP, check_evaluation, check_padding_limit, check_skipping
from tests.collections.other_models.runs import run
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
AUDIO = 'audio_filepath'


def test_bad_files_are_skipped_and_listed(tmp_path):
    """The speaker model's first batch is wholly bad, and two more have one utterance left for its BatchNorm."""
    faults = dict(zip([0, 1, 2, 5], [(AUDIO, how) for how in ('corrupt', 'missing', 'nan', 'empty')], strict=True))
    check_skipping(tmp_path, 1, [('speaker', faults), ('sortformer', faults)])


def test_bad_rttm_files_are_skipped_and_listed(rows):
    files = [row['rttm_filepath'] for row in rows[:2]]
    Path(files[0]).unlink()
    corrupt(files[1])
    found = run_ranks(1, run, 'sortformer', data_set('sortformer', rows[:4], keys=SKIP))[0]
    assert found.error == ''
    assert [(entry[AUDIO], entry['line']) for entry in found.report] == [(files[0], 1), (files[1], 2)]


def test_ranks_stay_in_step(tmp_path):
    faults = dict.fromkeys([0, 2, 5], (AUDIO, 'corrupt'))
    check_skipping(tmp_path, 2, [('speaker', faults), ('sortformer', faults)])


def test_validation_names_a_bad_file_or_skips_it(tmp_path):
    check_evaluation(tmp_path, [('speaker', AUDIO), ('sortformer', AUDIO)])


def test_batch_past_the_limit_is_refused(rows):
    check_padding_limit(rows, ['speaker', 'sortformer'])


def cropping(base):
    class Crops(base):
        def setup(self, stage=None):
            def get_item(self, index):
                audio, length, *label = super(type(self), self).__getitem__(index)
                return audio[:2000], length.clamp(max=2000), *label

            dataset = self._train_dl.dataset
            dataset.__class__ = type('Cropped', (type(dataset),), {'__getitem__': get_item})

    return Crops


def test_limit_is_on_what_a_subclass_keeps(rows):
    lengthen(rows[0][AUDIO], 600)
    rows[0]['duration'] = 600
    data = data_set('speaker', rows[:2], keys={'max_batch_mib': 1})
    assert run_ranks(1, run, 'speaker', data, subclass=cropping)[0].error == ''


def test_long_session_is_fine_and_a_long_utterance_is_not(rows):
    lengthen(rows[0][AUDIO], 7200)
    rows[0]['duration'] = 7200
    session = run_ranks(1, run, 'sortformer', data_set('sortformer', rows[:2], keys=SKIP | {'session_len_sec': 1}))[0]
    assert (session.error, session.report) == ('', [])
    (entry,) = run_ranks(1, run, 'speaker', data_set('speaker', rows[:4], keys=SKIP))[0].report
    assert '2.00 h' in entry['cause']


@pytest.mark.parametrize('kind, loader', [('label', 'tarred'), ('frame', 'plain'), ('frame', 'tarred')])
def test_other_label_datasets_skip_too(tmp_path, kind, loader):
    label = 'do' if kind == 'label' else '0 1 0 1 0 1 0'
    rows = [row | {'label': label} for row in clips.good_clips(tmp_path, 4)]
    corrupt(rows[2][AUDIO])
    found = run_ranks(1, run_asr, clips.data_set(loader, tmp_path, rows, **SKIP), 'test', kind)[0]
    assert (found.error, found.named(), len(found.lengths)) == ('', ['good2'], 3)
    assert found.report[0]['line'] == 3


def test_pair_with_a_bad_file_is_skipped(rows):
    pairs = [
        {AUDIO: [row[AUDIO], row['target_filepath']], 'duration': 0.2, 'label': '01'[n % 2]}
        for n, row in enumerate(rows)
    ]
    keys = {'is_audio_pair': True, 'labels': ['0', '1'], 'max_duration': 0.25}
    data = data_set('speaker', rows[:3], keys=SKIP | keys)
    Path(data['manifest_filepath']).write_text('\n'.join(map(json.dumps, pairs[:4])))
    corrupt(rows[2]['target_filepath'])
    found = run_ranks(1, run, 'speaker', None, data)[0]
    assert found.error == ''
    assert [(entry[AUDIO], entry['line']) for entry in found.report] == [(rows[2]['target_filepath'], 3)]
    assert found.metrics['val_utterances'] == 3, "max_duration is about the row, and both files are longer"
