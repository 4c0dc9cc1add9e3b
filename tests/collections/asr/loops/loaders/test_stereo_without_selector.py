# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.recordings import Recordings
from tests.collections.asr.ranks.runs import run_trainer
from tests.collections.asr.tiny_models import build_trainer
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def error_of(function, *args, **kwargs):
    with pytest.raises((ValueError, TypeError, RuntimeError)) as caught:
        function(*args, **kwargs)
    return str(caught.value)


def assert_names(file, function, *args, **kwargs):
    [message] = run_ranks(1, error_of, function, *args, **kwargs)
    assert file in message and 'channel_selector' in message, f'not named in: {message}'


def batch_shapes(data):
    return [tuple(batch[0].shape) for batch in build('ctc', validation_ds=data).val_dataloader()]


@pytest.mark.parametrize(('layout', 'batch_size'), [('plain', 1), ('plain', 2), ('tarred', 2)])
def test_batch_that_cannot_be_made_names_the_file(tmp_path, layout, batch_size):
    assert_names('stereo_1.wav', batch_shapes, Recordings(tmp_path, [1, 2]).data(layout, batch_size=batch_size))


def validate(kind, data):
    trainer = build_trainer()
    return trainer.validate(build(kind, trainer, validation_ds=data))


@pytest.mark.parametrize(
    ('kind', 'layout'),
    [('ctc', 'plain'), ('rnnt', 'tarred'), ('ctc', 'lhotse'), ('canary', 'lhotse-tarred'), ('label', 'tarred')],
)
def test_stereo_batch_is_named_before_it_reaches_the_model(tmp_path, kind, layout):
    assert_names('stereo_0.wav', validate, kind, Recordings(tmp_path, [2]).data(layout, num_workers=1))


def transcribe(data, files):
    build('rnnt', validation_ds=data).transcribe(files, verbose=False)


def test_transcribe_names_the_file(tmp_path):
    files = Recordings(tmp_path, [2])
    assert_names('stereo_0.wav', transcribe, files.data('plain'), [files.rows[0]['audio_filepath']])


def with_own_mixing(base):
    class Custom(base):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0].mean(dim=-1), *batch[1:]

    return Custom


def test_what_can_use_the_channels_still_gets_them(tmp_path):
    data = Recordings(tmp_path, [2, 2]).data('tarred', batch_size=1)
    assert run_ranks(1, batch_shapes, data) == [[(1, 4000, 2), (1, 4800, 2)]]
    [run] = run_ranks(1, run_trainer, 'ctc', 'validate', validation_ds=data, subclass=with_own_mixing)
    assert run.metrics['val_utterances'] == 2
