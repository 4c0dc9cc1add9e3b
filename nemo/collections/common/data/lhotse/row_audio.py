# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Gives a Lhotse cut the stretch of audio that its NeMo manifest row asks for."""

from typing import Any

import numpy as np
from lhotse import AudioSource, Recording
from lhotse.audio import read_audio

from nemo.collections.common.parts.preprocessing.manifest_rows import is_usable_duration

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
    """

    def __init__(self, *args: Any, seconds: float | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.seconds = seconds  # not a field, so a saved cut has an ordinary source

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AudioSource) and self.to_dict() == other.to_dict()

    def load_audio(self, offset: float = 0.0, duration: float | None = None, **options: Any) -> Any:
        """Reads a little past the end, which Lhotse trims after resampling, as it does for a rounded duration."""
        if duration is not None:
            return super().load_audio(offset, duration, **options)
        most = None if self.seconds is None else self.seconds + ROUNDING_SECONDS - offset
        samples, _ = read_audio(self._prepare_for_reading(offset, None), offset=offset, duration=most, **options)
        return samples.astype(np.float32, copy=False)
