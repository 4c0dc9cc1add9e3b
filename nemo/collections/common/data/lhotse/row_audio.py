# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Gives a Lhotse cut the stretch of audio that its NeMo manifest row asks for."""

from contextlib import suppress
from typing import Any

import numpy as np
import soundfile
from lhotse import AudioSource, Recording
from lhotse.audio import read_audio
from lhotse.utils import compute_num_samples

from nemo.collections.common.manifest.durations import is_usable_duration

__all__ = ['ROUNDING_SECONDS', 'RowSource', 'cut_to_duration', 'recording_of_file']


# A duration that is off by no more than this was rounded, or measured by another decoder.
ROUNDING_SECONDS = 0.2


def cut_to_duration(cut: Any, duration: Any) -> Any:
    """The start of a whole file's cut, if the row gives a clearly shorter duration."""
    is_usable = is_usable_duration(duration) and duration * cut.sampling_rate >= 1
    if is_usable and duration + ROUNDING_SECONDS < cut.duration:
        return cut.truncate(duration=duration, preserve_id=True)
    return cut


def recording_of_file(path: str) -> Recording:
    """``Recording.from_file``, with this module's kind of source."""
    recording = Recording.from_file(path)
    recording.sources = [RowSource(**vars(source)) for source in recording.sources]
    return recording


class RowSource(AudioSource):  # type: ignore[misc]
    """A row's file. One that wasn't opened is only known to last for at least ``seconds``.

    Asked for all of that recording, Lhotse would decode the file to its end, and then refuse it as too long.
    ``gave_integers`` says whether the last read was of plain PCM, which can't hold NaN.
    """

    def __init__(self, *args: Any, seconds: float | None = None, gave_integers: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.seconds, self.gave_integers = seconds, gave_integers  # not fields, so a saved cut has an ordinary source

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AudioSource) and self.to_dict() == other.to_dict()

    def load_audio(self, offset: float = 0.0, duration: float | None = None, **options: Any) -> Any:
        """Reads a little past the end, which Lhotse trims after resampling, as it does for a rounded duration."""
        self.gave_integers = False
        if duration is not None:
            return super().load_audio(offset, duration, **options)
        most = None if self.seconds is None else self.seconds + ROUNDING_SECONDS - offset
        if self.type == 'file' and not offset and self.source.endswith(('.wav', '.flac')):
            with suppress(soundfile.SoundFileError), soundfile.SoundFile(self.source) as file:
                if file.subtype.startswith('PCM'):  # which every backend decodes alike
                    frames = -1 if most is None else compute_num_samples(most, file.samplerate)
                    samples, self.gave_integers = file.read(frames, 'float32', always_2d=True), True
                    return samples.T
        samples, _ = read_audio(self._prepare_for_reading(offset, None), offset=offset, duration=most, **options)
        return samples.astype(np.float32, copy=False)
