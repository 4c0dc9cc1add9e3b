# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Lhotse's ``AudioSamples``, with fewer copies for a batch of plain mono cuts.

Lhotse pads a cut by mixing it with silence, then copies the mixes into a batch, which a worker copies once more.
"""

import io
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import lhotse.dataset
import numpy as np
import soundfile
import torch
from lhotse import AudioSource, CutSet, MonoCut

from nemo.collections.asr.data.padded_audio import padded_audio
from nemo.collections.common.data.lhotse.row_audio import RowSource

_PCM16_STEP = np.float32(2**-15)
# Each cut is read as this yields it. A caller may set it to follow the reading.
in_reading_order: ContextVar[Callable[[list[Any]], Iterable[Any]]] = ContextVar('in_reading_order', default=iter)


class AudioSamples(lhotse.dataset.AudioSamples):  # type: ignore[misc]
    """Gives what Lhotse's does. Any other batch is left to that, as is one with a cut that can't be read."""

    def __call__(self, cuts: Any, recording_field: str | None = None) -> Any:
        listed = list(cuts) if recording_field is None and self._has_usual_settings() else []
        if listed and all(type(cut) is MonoCut and cut.has_recording for cut in listed):
            longest = max(cut.duration for cut in listed)
            padded = [cut.pad(duration=longest, preserve_id=True) for cut in listed]
            lengths = [cut.num_samples for cut in listed]
            is_even = all(cut.num_samples == max(lengths) for cut in padded)
            if is_even and (audio := _batch(listed, lengths)) is not None:
                loaded = audio, torch.tensor(lengths, dtype=torch.int32)
                return (*loaded, CutSet.from_cuts(padded)) if self.fault_tolerant else loaded
        return super().__call__(cuts, recording_field)

    def _has_usual_settings(self) -> bool:
        keeps_channels = getattr(self, 'mono_downmix', None) is False
        return not (self.num_workers or getattr(self, 'use_batch_loader', False) or keeps_channels)


def _batch(cuts: list[Any], lengths: list[int]) -> torch.Tensor | None:
    try:
        signals = [torch.from_numpy(_samples(cut)).squeeze(0) for cut in in_reading_order.get()(cuts)]
    except MemoryError:
        raise
    except Exception:  # Lhotse meets it again, and decides whether to drop the cut or to raise
        return None
    return padded_audio(signals, lengths)


def _samples(cut: Any) -> np.ndarray:
    """A whole 16-bit file is read in one piece; as floats, libsndfile would take 8 KiB at a time."""
    if (content := _whole_file(cut)) is not None:
        with suppress(soundfile.SoundFileError), soundfile.SoundFile(content) as file:
            found = file.subtype, file.channels, file.samplerate, file.frames
            if found == ('PCM_16', 1, cut.sampling_rate, cut.num_samples):
                integers = file.read(dtype='int16', always_2d=True).T
                if isinstance(source := cut.recording.sources[0], RowSource):
                    source.gave_integers = True
                return np.asarray(integers * _PCM16_STEP)
    return np.asarray(cut.load_audio())


def _whole_file(cut: Any) -> Any:
    """What to open, if the cut starts an untransformed WAV or FLAC file."""
    source, *others = cut.recording.sources
    if others or cut.start or cut.recording.transforms or type(source) not in (AudioSource, RowSource):
        return None
    if source.channels != [cut.channel] or cut.num_samples != cut.recording.num_samples:
        return None
    if source.type == 'memory' and source.source[:4] in (b'RIFF', b'fLaC'):
        return io.BytesIO(source.source)
    return source.source if source.type == 'file' and str(source.source).endswith(('.wav', '.flac')) else None
