# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

from pathlib import Path

import pytest

from tests.collections.other_models.corpus import corrupt, data_set, lengthen
from tests.collections.other_models.faults import FAULTS, SKIP, check_evaluation, check_padding_limit, check_skipping
from tests.collections.other_models.runs import run, run_each
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
AUDIO, TARGET, CONTEXT = 'audio_filepath', 'target_filepath', 'context_audio_filepath'


def spoiled(key, *faults):
    return {row: (key, fault) for row, fault in enumerate(faults)}


def test_bad_files_are_skipped_and_listed(tmp_path):
    in_magpie = spoiled(CONTEXT, 'corrupt', 'missing') | {4: (AUDIO, 'corrupt')}
    cases = [('fastpitch', spoiled(AUDIO, *FAULTS)), ('hifigan', spoiled(AUDIO, 'corrupt', 'missing', 'empty'))]
    cases += [('magpie', in_magpie), ('codec_lhotse', spoiled(TARGET, 'corrupt', 'missing', 'nan', 'long'))]
    check_skipping(tmp_path, 1, cases)


def test_ranks_stay_in_step(tmp_path):
    kinds = dict.fromkeys(['fastpitch', 'fastpitch_meta', 'hifigan', 'hifigan_manifest', 'encodec'], AUDIO)
    kinds |= {'codec_lhotse': TARGET, 'magpie': CONTEXT, 'magpie_lhotse': CONTEXT}
    faults = 'corrupt', 'missing', 'corrupt', 'missing', 'corrupt'
    check_skipping(tmp_path, 2, [(kind, spoiled(key, *faults)) for kind, key in kinds.items()])


def test_validation_names_a_bad_file_or_skips_it(tmp_path):
    check_evaluation(tmp_path, [('codec', AUDIO)])


def test_so_do_the_siblings(tmp_path):
    kinds = ['fastpitch', 'fastpitch_meta', 'hifigan', 'hifigan_manifest', 'magpie']
    check_evaluation(tmp_path, [*((kind, AUDIO) for kind in kinds), ('magpie_lhotse', TARGET)])


def test_batch_past_the_limit_is_refused(rows):
    kinds = ['fastpitch', 'fastpitch_meta', 'hifigan_manifest', 'codec', 'magpie', 'magpie_lhotse']
    check_padding_limit(rows, kinds)


def test_codec_takes_a_segment_of_a_long_cut(rows):
    lengthen(rows[0][TARGET], 600)
    found = run_ranks(1, run, 'codec_lhotse', data_set('codec_lhotse', rows[:2], True, keys={'max_batch_mib': 1}))[0]
    assert (found.error, found.report, found.steps) == ('', [], 1)


def test_damaged_features_are_named(rows):
    jobs = [(kind, data_set(kind, rows[:4], True, keys=SKIP)) for kind in ('fastpitch', 'fastpitch_meta')]
    for file in Path(rows[0][AUDIO]).parent.glob('*/pitch/audio1.*'):
        corrupt(file)
    for found, suffix in zip(run_ranks(1, run_each, jobs)[0], ('pt', 'npy'), strict=True):
        assert found.error == ''
        assert [(Path(entry[AUDIO]).name, entry['line']) for entry in found.report] == [(f'audio1.{suffix}', 2)]


def with_own_reader(kind, data, rows):
    from nemo.collections.tts.data import text_to_speech_dataset, vocoder_dataset

    text_to_speech_dataset.read_manifest = vocoder_dataset.read_manifest = lambda manifest: rows
    return run(kind, data)


@pytest.mark.parametrize('kind', ['fastpitch_meta', 'codec'])
def test_script_may_replace_the_manifest_reader(rows, kind):
    data = data_set(kind, rows[:8], True, keys=SKIP)
    corrupt(rows[1][AUDIO])
    found = run_ranks(1, with_own_reader, kind, data, rows[:4])[0]
    assert (found.error, found.steps) == ('', 2)
    assert [entry[AUDIO] for entry in found.report] == [rows[1][AUDIO]]


def with_own_preprocessing(data):
    from nemo.collections.tts.data import vocoder_dataset

    usual = vocoder_dataset.preprocess_manifest

    def first_four(dataset_name, dataset, min_duration, max_duration):
        return [part[:4] for part in usual(dataset_name, dataset, min_duration, max_duration)]

    vocoder_dataset.preprocess_manifest = first_four
    return run('codec', data)


def test_script_may_replace_the_vocoders_preprocessing(rows):
    found = run_ranks(1, with_own_preprocessing, data_set('codec', rows[:8], True))[0]
    assert (found.error, found.steps) == ('', 2)


def test_rows_with_codes_and_a_first_batch_that_is_wholly_bad(rows):
    """The rank then makes a batch itself, and this dataset has its tokenizer only in a worker."""
    import torch

    for row in rows:
        for role in ('target', 'context'):
            row[f'{role}_audio_codes_path'] = f'{row[AUDIO]}.{role}.pt'
            torch.save(torch.ones(2, 30, dtype=torch.int32), row[f'{role}_audio_codes_path'])
    bad = [rows[0]['target_audio_codes_path'], rows[1]['context_audio_codes_path']]
    for file in (*bad, rows[2][AUDIO]):  # of which the last is never read
        corrupt(file)
    found = run_ranks(1, run, 'magpie', data_set('magpie', rows[:4], True, keys=SKIP, num_workers=1))[0]
    assert (found.error, found.steps) == ('', 2)
    assert [(entry[AUDIO], entry['line']) for entry in found.report] == [(bad[0], 1), (bad[1], 2)]


def without_parts(data):
    return run('codec', data, subclass=lambda cls: type('Own', (cls,), {'_trainer_parts': ()}))


def test_subclass_without_the_loops_skips_nothing(rows, capsys):
    corrupt(rows[0][AUDIO])
    found = run_ranks(1, without_parts, data_set('codec', rows[:2], True, keys=SKIP))[0]
    assert 'Failed to segment audio' in found.error
    assert 'train_ds.on_bad_sample has no effect' in capsys.readouterr().out


def test_codebook_is_not_left_waiting_for_a_rank_without_a_batch(rows):
    corrupt(rows[1][AUDIO])
    with pytest.raises(Exception, match='needs it to initialise'):
        run_ranks(2, run_each, [('encodec', None, data_set('encodec', rows[:4], batch_size=1, keys=SKIP))])
