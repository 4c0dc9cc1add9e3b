# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Runs over rows of which some are spoiled, and what such a run has to show."""

import os
from pathlib import Path

import numpy as np
import soundfile

from tests.collections.other_models.corpus import RATE, corrupt, data_set, lengthen, validation_set, write_rows
from tests.collections.other_models.runs import run_each
from tests.multirank import run_ranks

SKIP = {'on_bad_sample': 'skip'}
# Each fault, with words that its cause must have.
FAULTS = {
    'corrupt': (corrupt, "can't be decoded"),
    'missing': (os.remove, 'is missing'),
    'nan': (lambda path: soundfile.write(path, np.full(4096, np.nan), RATE, subtype='FLOAT'), 'not finite'),
    'empty': (lambda path: soundfile.write(path, np.zeros(0), RATE), 'too short'),
    'long': (lambda path: lengthen(path, 3600), 'lasts 3600'),
}


def check_skipping(folder, ranks, cases):
    """Each case is a kind, and for some of 8 rows the key of a file and its fault. All are skipped and listed."""
    jobs, expected = [], []
    for number, (kind, faults) in enumerate(cases):
        rows = write_rows(folder, 8)
        jobs.append((kind, data_set(kind, rows, True, keys=SKIP), None, folder / f'run{number}'))
        for index, (key, fault) in faults.items():
            FAULTS[fault][0](rows[index][key])
        expected.append(
            {rows[i][key]: (None if 'lhotse' in kind else i + 1, FAULTS[how][1]) for i, (key, how) in faults.items()}
        )
    by_rank = run_ranks(ranks, run_each, jobs)
    for (kind, _), wanted, *runs in zip(cases, expected, *by_rank, strict=True):
        assert not runs[0].error, f"the run of {kind} ended: {runs[0].error}"
        assert len({(one.steps, one.weights) for one in runs}) == 1 and runs[0].steps
        assert sorted(entry['audio_filepath'] for entry in runs[0].report) == sorted(wanted), kind
        for entry in runs[0].report:
            line, words = wanted[entry['audio_filepath']]
            assert (entry['line'], entry['action']) == (line, 'skipped') and words in entry['cause'], (kind, entry)


def check_evaluation(folder, cases):
    """Each case is a kind and the key of a file. By default that stops a validation; with `skip` it is counted."""
    jobs, files = [], []
    for kind, key in cases:
        rows = write_rows(folder, 3)
        jobs += [(kind, None, validation_set(kind, rows, keys=keys)) for keys in ({}, SKIP)]
        files.append(Path(rows[1][key]))
        corrupt(files[-1])
    runs = run_ranks(1, run_each, jobs)[0]
    for file, stopped, skipped in zip(files, runs[::2], runs[1::2], strict=True):
        assert str(file) in stopped.error and 'validation_ds.on_bad_sample=skip' in stopped.error, "it is not named"
        assert (skipped.error, skipped.metrics['val_skipped'], skipped.metrics['val_utterances']) == ('', 1, 2)


def check_padding_limit(rows, kinds):
    jobs = [(kind, data_set(kind, rows[:2], True, keys={'max_batch_mib': 0.001})) for kind in kinds]
    for found in run_ranks(1, run_each, jobs)[0]:
        assert 'max_batch_mib' in found.error and '.wav' in found.error
