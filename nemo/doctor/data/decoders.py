# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Reads audio with the decoder of the loader that will read it."""

from types import SimpleNamespace
from typing import Any

import torch
from lhotse import Recording

from nemo.collections.asr.parts.preprocessing.features import WaveformFeaturizer
from nemo.collections.asr.parts.preprocessing.multichannel import with_source
from nemo.collections.asr.parts.preprocessing.segment import AudioSegment
from nemo.collections.common.data.bad_samples.checks import note_decoded
from nemo.collections.common.data.lhotse.decoders import refuse_missing_decoder
from nemo.doctor.data.headers import HeaderFeaturizer

__all__ = ['LhotseFeaturizer', 'featurizer_for']


def featurizer_for(lhotse: bool, decode: bool) -> Any:
    """Without ``decode``, a file is decoded only if libsndfile's view of its header doesn't tell."""
    decoder = (LhotseFeaturizer if lhotse else WaveformFeaturizer)(sample_rate=None)
    # Lhotse chooses other decoders by a file's extension.
    return decoder if decode else HeaderFeaturizer(decoder, ('.wav', '.flac') if lhotse else ('',))


class LhotseFeaturizer(WaveformFeaturizer):  # type: ignore[misc]
    """A tar member is left to the base class, since Lhotse too gives that to libsndfile."""

    def process(self, source: Any, offset: float, duration: float | None, channel_selector: Any) -> torch.Tensor:
        """As the loader does, it reads what there is of a segment that ends too late."""
        if not isinstance(source, str):
            audio: torch.Tensor = super().process(
                source, offset=offset, duration=duration, channel_selector=channel_selector
            )
            return audio
        try:
            recording = Recording.from_file(source)
            if (left := recording.duration - offset) < 0:
                raise ValueError("the offset is past the end")
            seconds = min(duration or left, left)
            samples = recording.load_audio(offset=offset, duration=seconds).T if seconds else torch.empty(0, 1).numpy()
        except Exception:
            refuse_missing_decoder('file', source)
            raise
        note_decoded(SimpleNamespace(subtype='FLOAT', samplerate=recording.sampling_rate), samples)
        samples = samples[:, 0] if samples.shape[1] == 1 else samples
        selected = AudioSegment(samples, recording.sampling_rate, channel_selector=channel_selector).samples
        return with_source(torch.from_numpy(selected), source)
