# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import numpy as np
import pytest
import soundfile

pytestmark = pytest.mark.unit


# librosa 0.10 and 0.11 warn of the argument that 1.0 has removed.
@pytest.mark.filterwarnings('error:get_duration:FutureWarning')
def test_segment_comes_from_the_stretch_that_the_row_names(tmp_path):
    from nemo.collections.tts.parts.utils.tts_dataset_utils import sample_audio

    soundfile.write(tmp_path / 'a.wav', np.repeat([0, 0.5, 0.5, 0], 4000), 8000)
    row = {'audio_filepath': 'a.wav', 'offset': 0.5, 'duration': 1.0}
    audio = sample_audio(row, tmp_path, sample_rate=8000, n_samples=2048)[0]
    assert audio.tolist() == [0.5] * 2048
