# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Pads a batch's audio in one copy, straight into the memory that the training process will read.

Padding each signal, stacking them and handing the stack over are three copies, each into fresh pages.
"""

import io
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import lhotse.dataset
import numpy as np
import soundfile
import torch
from lhotse import AudioSource, CutSet, MonoCut
from torch.utils.data import get_worker_info

from nemo.collections.common.data.lhotse.row_audio import RowSource
from nemo.memfd import new_memfd, write_at

__all__ = ['AudioSamples', 'in_reading_order', 'padded_audio']


_NUMPY_TYPES = (torch.float32, torch.float64, torch.float16, torch.int16, torch.int32)
_PCM16_STEP = np.float32(2**-15)


def padded_audio(signals: Sequence[Any], lengths: Sequence[Any]) -> torch.Tensor | None:
    """A new tensor, or None unless the signals are plain, mono, of one type and as long as they are said to be."""
    if not all(map(_is_plain, signals, lengths)) or len({signal.dtype for signal in signals}) != 1:
        return None
    width, size = max(map(len, signals)), signals[0].element_size()
    if not width or get_worker_info() is None or not _shares_by_descriptor():
        return torch.nn.utils.rnn.pad_sequence(list(signals), batch_first=True)
    storage = _shared_zeros(len(signals) * width * size)
    descriptor = storage._get_shared_fd()
    for row, signal in enumerate(signals):
        # Through the mapping, each page would cost a fault, and be cleared first.
        write_at(descriptor, signal.contiguous().numpy().view('uint8').data, row * width * size)
    return torch.empty(0, dtype=signals[0].dtype).set_(storage, 0, (len(signals), width), (width, 1))


def _shared_zeros(size: int) -> Any:
    """A new file in memory. torch's own have all their pages reserved first, which is one more pass over them."""
    storages: Any = torch.UntypedStorage
    try:
        descriptor = new_memfd('nemo-batch')
    except OSError:
        return storages._new_shared(size)
    try:
        os.ftruncate(descriptor, size)
        return storages._new_shared_fd_cpu(descriptor, size)  # which takes a descriptor of its own
    finally:
        os.close(descriptor)


def _is_plain(signal: Any, length: Any) -> bool:
    if type(signal) is not torch.Tensor or length is None or signal.requires_grad:
        return False
    return signal.shape == (int(length),) and signal.is_cpu and signal.dtype in _NUMPY_TYPES


def _shares_by_descriptor() -> bool:
    return sys.platform == 'linux' and bool(torch.multiprocessing.get_sharing_strategy() == 'file_descriptor')


# Each cut is read as this yields it. NeMo's datasets stand between its setter and its reader, so it can't be passed.
in_reading_order: ContextVar[Callable[[list[Any]], Iterable[Any]]] = ContextVar('in_reading_order', default=iter)


class AudioSamples(lhotse.dataset.AudioSamples):  # type: ignore[misc]
    """Lhotse's ``AudioSamples``, which pads a batch of plain mono cuts without mixing each with silence.

    Any other batch is left to Lhotse, as is one with a cut that can't be read.
    """

    def __call__(self, cuts: CutSet, recording_field: str | None = None) -> Any:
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


def _batch(cuts: list[MonoCut], lengths: list[int]) -> torch.Tensor | None:
    try:
        signals = [torch.from_numpy(_samples(cut)).squeeze(0) for cut in in_reading_order.get()(cuts)]
    except MemoryError:
        raise
    except Exception:  # Lhotse meets it again, and decides whether to drop the cut or to raise
        return None
    return padded_audio(signals, lengths)


def _samples(cut: MonoCut) -> np.ndarray:
    # A whole 16-bit file is read in one piece; as floats, libsndfile would take 8 KiB at a time.
    if (content := _whole_file(cut)) is not None:
        with suppress(soundfile.SoundFileError), soundfile.SoundFile(content) as file:
            found = file.subtype, file.channels, file.samplerate, file.frames
            if found == ('PCM_16', 1, cut.sampling_rate, cut.num_samples):
                integers = file.read(dtype='int16', always_2d=True).T
                if isinstance(source := cut.recording.sources[0], RowSource):
                    source.gave_integers = True
                return np.asarray(integers * _PCM16_STEP)
    return np.asarray(cut.load_audio())


def _whole_file(cut: MonoCut) -> Any:
    """What to open, if the cut starts an untransformed WAV or FLAC file."""
    source, *others = cut.recording.sources
    if others or cut.start or cut.recording.transforms or type(source) not in (AudioSource, RowSource):
        return None
    if source.channels != [cut.channel] or cut.num_samples != cut.recording.num_samples:
        return None
    if source.type == 'memory' and source.source[:4] in (b'RIFF', b'fLaC'):
        return io.BytesIO(source.source)
    return source.source if source.type == 'file' and str(source.source).endswith(('.wav', '.flac')) else None
