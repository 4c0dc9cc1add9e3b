# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import math

import pytest

from tests.collections.asr.bad_data.clips import LOADERS, clip, data_set, good_clips, milliseconds, noise
from tests.collections.asr.bad_data.runs import missing_rows, run
from tests.multirank import RankFailed, run_ranks

pytestmark = pytest.mark.integration


def not_finite(folder, count):
    return [clip(folder / f'nan{n}.wav', noise(1) * float('nan'), subtype='FLOAT') for n in range(count)]


def two_epochs(data, folder, steps):
    return run(data, folder=folder, max_epochs=2, limit_train_batches=steps)


@pytest.mark.parametrize('loader', [*LOADERS, 'repeating'])
@pytest.mark.parametrize('bad_at', [(1, 3, 5), (4,)], ids=['one-rank', 'one-batch'])
def test_wholly_bad_batches_keep_the_ranks_in_step(tmp_path, loader, bad_at):
    good = good_clips(tmp_path, 6 - len(bad_at))
    usable, bad = iter(good), iter(not_finite(tmp_path, len(bad_at)))
    rows = [next(bad if index in bad_at else usable) for index in range(6)]
    data = data_set(
        loader.replace('repeating', 'lhotse-tarred'), tmp_path, rows, 2, batch_size=1, on_bad_sample='skip'
    )
    data['force_finite'] = loader != 'repeating'
    first, second = run_ranks(2, two_epochs, data, tmp_path / 'run', 6 if loader == 'repeating' else 1.0)
    assert first.weights == second.weights and all(map(math.isfinite, first.weights))
    assert sorted({*first.lengths, *second.lengths}) == milliseconds(good)
    assert first.named() == [f'nan{n}' for n in range(len(bad_at))]
    assert first.metrics['train_skipped'] == second.metrics['train_skipped'] == len(bad_at)


def weights_after(data):
    return run(data).weights


def test_idle_step_adds_nothing(tmp_path):
    good, bad = good_clips(tmp_path, 2), not_finite(tmp_path, 2)
    sets = [data_set('plain', tmp_path, rows, batch_size=1, on_bad_sample='skip') for rows in (good, good + bad)]
    without, with_idle_steps = (run_ranks(2, weights_after, data) for data in sets)
    assert without == with_idle_steps


@pytest.mark.parametrize('loader', LOADERS)
def test_evaluation_gives_the_numbers_of_the_usable_utterances(tmp_path, loader):
    good, bad = good_clips(tmp_path, 3), not_finite(tmp_path, 2)
    data = data_set(loader, tmp_path, [bad[0], *good, bad[1]], 2, batch_size=1, on_bad_sample='skip', num_workers=1)
    [alone] = run_ranks(1, run, data_set(loader, tmp_path, good, batch_size=1), 'test')
    for found in run_ranks(2, run, data, 'test', 'ctc', tmp_path / 'run'):
        assert found.metrics == pytest.approx(alone.metrics | {'test_skipped': 2}, rel=1e-4)
        assert found.named() == ['nan0', 'nan1']


def test_bad_files_of_all_ranks_and_workers_add_up(tmp_path):
    rows = good_clips(tmp_path, 1) * 8 + missing_rows(tmp_path, 120)
    with pytest.raises(RankFailed, match='utterances are bad'):
        run_ranks(2, run, data_set('plain', tmp_path, rows, batch_size=16, on_bad_sample='skip', num_workers=2))


def test_resumed_run_lists_nothing_twice(tmp_path):
    rows = good_clips(tmp_path, 1) + missing_rows(tmp_path, 1)
    rows[1]['audio_filepath'] += '"\n\x1b[31m\udcffé'
    data = data_set('plain', tmp_path, rows, on_bad_sample='skip')
    for _ in range(2):
        [found] = run_ranks(1, run, data, 'fit', 'ctc', tmp_path / 'run')
        assert [entry['audio_filepath'] for entry in found.report] == [rows[1]['audio_filepath']]
