# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import io

import numpy as np
import pytest
import soundfile

pytestmark = pytest.mark.unit
EVERY_VALUE = np.arange(-(2**15), 2**15).astype('int16')


class CountingFile(io.BytesIO):
    reads = 0

    def readinto(self, buffer):
        self.reads += 1
        return super().readinto(buffer)


def encoded(samples, container):
    soundfile.write(file := io.BytesIO(), samples, 8000, 'PCM_16', format=container)
    return file.getvalue()


def featurize(content, int_values=False):
    from nemo.collections.asr.parts.preprocessing.features import WaveformFeaturizer

    file = CountingFile(content)
    return WaveformFeaturizer(8000, int_values).process(file, offset=0.5).numpy(), file.reads


def test_reads_do_not_grow_with_the_length():
    (_, short), (_, long) = (featurize(encoded(np.tile(EVERY_VALUE, n), 'WAV')) for n in (1, 4))
    assert long == short, 'the file is read in small pieces'


@pytest.mark.parametrize('container, channels, int_values', [('WAV', 1, False), ('WAV', 2, True), ('FLAC', 1, False)])
def test_samples_are_libsndfiles_floats(container, channels, int_values):
    content = encoded(np.tile(EVERY_VALUE, 2).reshape(-1, channels), container)
    samples, _ = featurize(content, int_values)
    np.testing.assert_array_equal(samples, soundfile.read(io.BytesIO(content), dtype='float32')[0][4000:], strict=True)
