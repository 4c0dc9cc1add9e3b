# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Shows a data set the audio as it was decoded, before trimming, resampling or augmentation changes it."""

from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from nemo.collections.common.data.bad_samples.faults import is_finite


class NotFiniteError(ValueError):
    """Ends the processing of audio that has NaN or enormous samples."""


class DecodingWatch:
    """Sees the first files that are decoded in its block. Later ones are an augmentor's."""

    def __init__(self, files: int) -> None:
        self.files_to_come = files
        self.seconds: float | None = None

    def __enter__(self) -> 'DecodingWatch':
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


_current: ContextVar[DecodingWatch | None] = ContextVar('_current', default=None)


def note_decoded(file: Any, samples: np.ndarray) -> None:
    """Called for each ``soundfile.SoundFile`` that has been read."""
    watch = _current.get()
    if watch is not None and watch.files_to_come:
        if (
            samples.dtype.kind == 'f'
            and not file.subtype.startswith('PCM')
            and not is_finite(torch.from_numpy(samples))
        ):
            raise NotFiniteError
        watch.files_to_come -= 1
        watch.seconds = len(samples) / file.samplerate
