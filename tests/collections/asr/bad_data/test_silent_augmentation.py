# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import numpy as np
import pytest

from tests.collections.asr.bad_data.clips import clip, data_set, noise, utterances
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def augmentor(name, sound, source):
    if name == 'rir_noise_aug':
        noises = {'noise_manifest_paths': [source], 'noise_tar_filepaths': [None], 'orig_sample_rate': [8000]}
        settings = {'rir_manifest_path': sound, 'rir_prob': 0.0, 'min_snr_db': [0], 'max_snr_db': [9], **noises}
    else:
        settings = {'manifest_path': source, **({'normalize_impulse': True} if name == 'normalised' else {})}
    return {name.replace('normalised', 'impulse'): {'prob': 1.0, **settings}}


def augmented(sets):
    return [[audio for audio, _ in utterances(data)] for data in sets]


@pytest.mark.parametrize('name', ['impulse', 'normalised', 'rir_noise_aug', 'noise'])
def test_silence_changes_nothing_and_sound_still_does(tmp_path, name):
    speech, silence = clip(tmp_path / 'speech.wav', 1), clip(tmp_path / 'silence.wav', np.zeros(8000))
    sound, quiet = (data_set('plain', tmp_path, [row])['manifest_filepath'] for row in (speech, silence))
    sets = [
        data_set('plain', tmp_path, [speech, silence], augmentor=augmentor(name, sound, source))
        for source in (quiet, sound)
    ]
    [((kept, still_silent), (changed, _))] = run_ranks(1, augmented, sets)
    assert np.allclose(kept, noise(1), atol=1e-4) and not still_silent.any(), 'silence spoiled the audio'
    assert np.isfinite(changed).all() and not np.allclose(changed, kept, atol=1e-4)
