# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A featurizer that opens audio as training's does, and decodes none of it."""

import functools
from typing import Any

import numpy as np
import soundfile
import torch

from nemo.collections.asr.parts.preprocessing.multichannel import with_source
from nemo.collections.asr.parts.preprocessing.segment import AudioSegment
from nemo.collections.common.data.bad_samples.checks import note_decoded

__all__ = ['HeaderFeaturizer']


_SILENCE = np.zeros((), np.int16)


class HeaderFeaturizer:
    """Tells training's guard how much audio there would be. What it returns has the channels, and no samples."""

    sample_rate = None

    def __init__(self, decoder: Any = None, endings: tuple[str, ...] = ('',)) -> None:
        """``decoder`` gets the files that libsndfile can't open, and those whose names have none of the endings."""
        self._decoder, self._endings = decoder, endings

    def process(self, source: Any, offset: float, duration: float | None, channel_selector: Any) -> torch.Tensor:
        """A list has one file for each channel."""
        try:
            if not isinstance(source, str) or source.lower().endswith(self._endings):
                return self._from_header(source, offset, duration, channel_selector)
        except soundfile.SoundFileError:
            if self._decoder is None or not isinstance(source, str):
                raise
        audio: torch.Tensor = self._decoder.process(
            source, offset=offset, duration=duration, channel_selector=channel_selector
        )
        return audio

    def _from_header(self, source: Any, offset: float, duration: float | None, channel_selector: Any) -> torch.Tensor:
        channels = 0
        for part in source if isinstance(source, list) else [source]:
            with soundfile.SoundFile(part) as file:
                frames = file.frames - max(0, int(offset * file.samplerate))
                if frames < 0:
                    raise ValueError("the offset is past the end")
                frames = min(frames, int(duration * file.samplerate)) if duration else frames
                note_decoded(file, np.broadcast_to(_SILENCE, frames))
                channels += file.channels
        return with_source(torch.empty(0, *_channels_left(channels, channel_selector)), source)


@functools.cache
def _channels_left(channels: int, selector: Any) -> tuple[int, ...]:
    samples = np.zeros((channels + 1, channels), np.float32).squeeze()
    return tuple(AudioSegment(samples, 1, channel_selector=selector).samples.shape[1:])
