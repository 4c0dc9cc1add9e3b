# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os
import re
from pathlib import Path

import pytest

from tests.collections.other_models.corpus import data_set
from tests.collections.other_models.models import build
from tests.watchdog.jobs import marks, run, supervised
from tests.watchdog.script import block_in_native_code, managed_trainer

pytestmark = marks
ABORT = {'stall_timeout': 3, 'stall_action': 'abort'}
ROLES = {
    'masking': ['audio', 'target'],
    'masking_lhotse': ['audio', 'target'],
    'sortformer': ['audio'],
    'fastpitch': ['audio'],
    'fastpitch_meta': ['audio'],
    'hifigan': ['audio'],
    'codec_lhotse': ['target'],
    'magpie': ['audio', 'context_audio'],
    'magpie_lhotse': ['target', 'context_audio'],
}


def train(kind, data, stalls_at=None):
    def stall(trainer):
        if trainer.fit_loop.epoch_loop.batch_idx == stalls_at:
            block_in_native_code()

    trainer = managed_trainer(ABORT, {'on_train_batch_start': stall})
    trainer.fit(build(kind, trainer, train_ds=data))


@pytest.mark.parametrize('kind', ROLES)
def test_report_lists_every_file_of_the_batch(rows, kind):
    outcome = supervised(run, 'alone', train, kind, data_set(kind, rows[:2], True, num_workers=1), 0)
    listed = re.findall("'(.*?)'", ''.join(re.findall('took last: (.*)', outcome.reports[0])))
    wanted = [f'{role}{number}.wav' for role in ROLES[kind] for number in (0, 1)]
    assert sorted(Path(name).name for name in listed) == sorted(wanted), "the files are not named"


@pytest.mark.parametrize('keys', [{}, {'audio_duration': 0.25}], ids=['whole', 'segment'])
def test_stall_on_a_target_names_it(rows, keys):
    os.remove(fifo := rows[3]['target_filepath'])
    os.mkfifo(fifo)
    outcome = supervised(run, 'alone', train, 'masking', data_set('masking', rows[:4], keys=keys, num_workers=1))
    assert re.search(f'Loader worker.*reading {re.escape(repr(fifo))}', outcome.reports[0])
