# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Mono and stereo files of noise, as each kind of loader reads them."""

import numpy as np
import soundfile

from tests.collections.asr.ranks.layouts import Corpus
from tests.collections.asr.tone_corpus import SAMPLE_RATE


class Recordings(Corpus):
    """One file for each number of channels given. The files differ in length."""

    def __init__(self, folder, channels, **fields):
        super().__init__(folder, size=len(channels))
        self.audio = []
        for index, (row, count) in enumerate(zip(self.rows, channels, strict=True)):
            path = folder / f"{'mono' if count == 1 else 'stereo'}_{index}.wav"
            noise = np.random.default_rng(index).uniform(-0.5, 0.5, (4000 + 800 * index, count))
            soundfile.write(path, noise, SAMPLE_RATE)
            row.update(audio_filepath=str(path), duration=len(noise) / SAMPLE_RATE, **fields)
            self.audio.append(soundfile.read(path, always_2d=True)[0])

    def data(self, layout, **settings):
        settings['use_lhotse'] = 'lhotse' in layout
        if 'tarred' in layout:
            return self.tarred([len(self.rows)], force_finite=True, **settings)
        return self.plain(len(self.rows), **settings)
