# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import numpy as np
import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.recordings import Recordings
from tests.multirank import RankFailed, run_ranks

pytestmark = pytest.mark.integration
LAYOUTS = ['plain', 'tarred', 'lhotse', 'lhotse-tarred']


def loaded(data, kind='ctc'):
    batches = build(kind, validation_ds=data).val_dataloader()
    return [audio[:length].numpy() for batch in batches for audio, length in zip(batch[0], batch[1], strict=True)]


def assert_loads(data, expected, kind='ctc'):
    [audio] = run_ranks(1, loaded, data, kind)
    assert [one.shape for one in audio] == [one.shape for one in expected], 'wrong audio'
    assert np.allclose(np.concatenate(audio), np.concatenate(expected), atol=1e-6), 'wrong audio'


@pytest.mark.parametrize('layout', LAYOUTS)
@pytest.mark.parametrize(
    ('selector', 'channels'),
    [('average', [1, 2, 3]), (0, [1, 2]), (1, [2, 3]), ([1], [2, 3])],
    ids=['average', '0', '1', 'list'],
)
def test_every_loader_gives_the_selected_audio(tmp_path, layout, selector, channels):
    files = Recordings(tmp_path, channels)
    expected = [one.mean(axis=1) if selector == 'average' else one[:, selector].ravel() for one in files.audio]
    assert_loads(files.data(layout, channel_selector=selector), expected)


@pytest.mark.parametrize('selector', ['average', 0, 1])
def test_lhotse_row_with_a_sample_rate_may_be_stereo(tmp_path, selector):
    files = Recordings(tmp_path, [2, 2], sampling_rate=8000)
    expected = [one.mean(axis=1) if selector == 'average' else one[:, selector] for one in files.audio]
    assert_loads(files.data('lhotse', channel_selector=selector), expected)


def test_lhotse_still_takes_the_channel_from_a_field(tmp_path):
    files = Recordings(tmp_path, [2, 2], microphone=1)
    assert_loads(files.data('lhotse', channel_selector='microphone'), [one[:, 1] for one in files.audio])


def test_tarred_speaker_data(tmp_path):
    files = Recordings(tmp_path, [2])
    assert_loads(files.data('tarred', channel_selector=1), [files.audio[0][:, 1]], 'label')


@pytest.mark.parametrize('layout', ['lhotse', 'lhotse-tarred'])
@pytest.mark.parametrize(('selector', 'message'), [(1, r'mono_1\.?\S* has 1 channel'), ('left', "is 'left' for")])
def test_selector_that_does_not_fit_is_named(tmp_path, layout, selector, message):
    with pytest.raises(RankFailed, match=message):
        run_ranks(1, loaded, Recordings(tmp_path, [2, 1]).data(layout, channel_selector=selector))


def heard(kind, data, files):
    model, inputs = build(kind, validation_ds=data), []
    model.preprocessor.register_forward_pre_hook(
        lambda *call: inputs.append(call[2]['input_signal']), with_kwargs=True
    )
    model.transcribe(files, channel_selector=1, verbose=False, **({'target_lang': 'en'} if 'prompt' in kind else {}))
    return inputs[0][0].numpy()


@pytest.mark.parametrize('kind', ['ctc', 'rnnt', 'hybrid', 'prompt', 'hybrid_prompt', 'canary', 'transformer'])
def test_transcribe_takes_the_selector(tmp_path, kind):
    files = Recordings(tmp_path, [2])
    data = files.data('lhotse')
    [audio] = run_ranks(
        1, heard, kind, data, data['manifest_filepath'] if 'prompt' in kind else [files.rows[0]['audio_filepath']]
    )
    start = np.flatnonzero(audio)[0]  # Canary pads short clips on both sides
    assert audio[start:][:4000] == pytest.approx(files.audio[0][:, 1], abs=1e-6)
