# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.collections.other_models.corpus import RATE, corrupt, data_set, lengthen
from tests.collections.other_models.faults import FAULTS, SKIP, check_evaluation, check_padding_limit, check_skipping
from tests.collections.other_models.models import build
from tests.collections.other_models.runs import run, run_each
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
INPUT, TARGET, OTHER = 'audio_filepath', 'target_filepath', 'context_audio_filepath'


def test_bad_inputs_and_targets_are_skipped_and_listed(tmp_path):
    cases = [('masking', {row: (key, how) for row, how in enumerate(FAULTS)}) for key in (INPUT, TARGET)]
    faults = ['corrupt', 'missing', 'nan', 'long']
    cases += [('masking_lhotse', {row: (key, how) for row, how in enumerate(faults)}) for key in (INPUT, TARGET)]
    check_skipping(tmp_path, 1, cases)


def test_ranks_stay_in_step(tmp_path):
    faults = dict.fromkeys([0, 1, 2, 5], (TARGET, 'corrupt'))
    check_skipping(tmp_path, 2, [('masking', faults), ('masking_lhotse', faults)])


def test_validation_names_a_bad_file_or_skips_it(tmp_path):
    check_evaluation(tmp_path, [('masking', TARGET), ('masking_lhotse', TARGET)])


def test_batch_past_the_limit_is_refused(rows):
    check_padding_limit(rows, ['masking', 'masking_lhotse'])


def lengths_and_peak(sets):
    """For each set, the samples of the utterances that come out, and the most bytes that NumPy held."""
    found = []
    for kind, data in sets:
        loader = build(kind, train_ds=data)._train_dl
        tracemalloc.start()
        lengths = [batch['input_length'] if kind.endswith('lhotse') else batch[1] for batch in loader]
        found.append(([length for batch in lengths for length in batch.tolist()], tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    return found


def test_hour_behind_a_short_row_is_never_decoded(rows):
    sets = [(kind, data_set(kind, rows[:2], keys=SKIP)) for kind in ('masking', 'masking_lhotse')]
    lengthen(rows[0][INPUT], 3600)
    for lengths, peak in run_ranks(1, lengths_and_peak, sets)[0]:
        assert lengths == [2432] and peak < 3600 * RATE, "the file was read whole"


def test_what_is_only_somewhat_longer_or_read_in_part_is_used(rows):
    for key in (INPUT, TARGET):
        lengthen(rows[0][key], 30)
        lengthen(rows[2][key], 7200)
    rows[2]['duration'] = 7200
    limits = [({}, rows[:2]), ({'max_duration': 20}, rows[:2]), ({'max_duration': 10}, rows[:2])]
    limits.append(({'audio_duration': 0.25, 'random_offset': True}, rows[2:4]))
    sets = [('masking', data_set('masking', own, keys=SKIP | keys)) for keys, own in limits]
    found = [lengths for lengths, _ in run_ranks(1, lengths_and_peak, sets)[0]]
    assert found == [[30 * RATE, 2432], [30 * RATE, 2432], [2432], [2000, 2000]]


def test_very_short_row_is_used(rows):
    for key in (INPUT, TARGET):
        soundfile.write(rows[0][key], np.ones(RATE // 100) / 2, RATE)
    ((lengths, _),) = run_ranks(1, lengths_and_peak, [('masking', data_set('masking', rows[:2], keys=SKIP))])[0]
    assert lengths == [RATE // 100, 2432]


def usable_rows(sets):
    from nemo.collections.audio.data import audio_to_audio_dataset
    from nemo.collections.common.data.bad_samples.policy import guarded_by_config

    datasets = [guarded_by_config(getattr(audio_to_audio_dataset, builder))(data) for builder, data in sets]
    return [[index for index in range(len(one)) if one[index] is not None] for one in datasets]


def test_references_embeddings_and_headers_count_too(rows):
    for row in rows:
        row['embedding'] = row[INPUT] + '.npy'
        np.save(row['embedding'], np.ones(4))
    np.save(rows[5]['embedding'], np.full(4, np.nan))
    rows[3]['offset'] = 9
    keys = {'reference_key': OTHER, 'reference_is_synchronized': False, 'embedding_key': 'embedding'}
    data = data_set('masking', rows[:6], keys=SKIP | keys | {'audio_duration': 0.25, 'max_duration': 1})
    for file in (rows[0][OTHER], rows[1]['embedding'], rows[2][TARGET]):
        corrupt(file)
    lengthen(rows[4][OTHER], 360)
    lengthen(rows[5][OTHER], 7200)
    builders = [f'get_audio_to_target_with_{part}_dataset' for part in ('reference', 'embedding')]
    assert run_ranks(1, usable_rows, [(builder, data) for builder in builders])[0] == [[1, 4], [0, 4]]


def with_stored_embeddings(data, rows):
    import lhotse

    cuts = lhotse.load_manifest(data['cuts_path'])
    with lhotse.NumpyFilesWriter(Path(data['cuts_path']).parent) as writer:
        for cut, row in zip(cuts, rows, strict=True):
            cut.embedding_vector = writer.store_array(cut.id, np.load(row['embedding']))
    cuts.to_file(data['cuts_path'])
    return data


def test_embedding_may_be_a_log_mask(rows):
    for row, value in zip(rows, [-np.inf, np.nan, -np.inf, 1], strict=False):
        row['embedding'] = row[INPUT] + '.npy'
        np.save(row['embedding'], np.array([0, value], 'float32'))
    plain = data_set('masking', rows[:4], keys=SKIP | {'embedding_key': 'embedding'})
    assert run_ranks(1, usable_rows, [('get_audio_to_target_with_embedding_dataset', plain)])[0] == [[0, 2, 3]]
    cuts = with_stored_embeddings(data_set('masking_lhotse', rows[:4], keys=SKIP), rows[:4])
    ((lengths, _),) = run_ranks(1, lengths_and_peak, [('masking_lhotse', cuts)])[0]
    assert lengths == [2304, 2560, 2688]


def test_mistake_in_a_setting_is_no_bad_sample(rows):
    jobs = [('masking', data_set('masking', rows[:2], keys=SKIP | {'input_channel_selector': 3}))]
    (found,) = run_ranks(1, run_each, jobs)[0]
    assert 'channel' in found.error and not found.report


def with_an_outage(kind, data, folder):
    """The folder goes away after the first batch, and is back half a second later."""
    import threading

    import lightning.pytorch as pl

    class Outage(pl.Callback):
        def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
            if batch_idx == 0:
                threading.Timer(0.5, folder.rename(f'{folder}-away').rename, [folder]).start()

    return run(kind, data, callbacks=[Outage()])


@pytest.mark.parametrize('kind', ['masking', 'masking_lhotse'])
def test_outage_is_waited_for(rows, kind):
    found = run_ranks(1, with_an_outage, kind, data_set(kind, rows, keys=SKIP), Path(rows[0][INPUT]).parent)[0]
    assert (found.error, found.report, found.steps) == ('', [], 6)
