# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Decodes the audio of a Hugging Face dataset.

From version 4, ``datasets`` needs torchcodec and FFmpeg for that, and gives a decoder in place of a dict.
"""

import io
from typing import Any

import soundfile

__all__ = ['with_decoded_audio', 'without_decoding']


def without_decoding(dataset: Any) -> Any:
    """Has the audio columns give the files as they are stored."""
    import datasets  # slow to import, and few jobs use it

    if int(datasets.__version__.split('.')[0]) >= 4:
        for name, feature in (dataset.features or {}).items():
            if isinstance(feature, datasets.Audio):
                dataset = dataset.cast_column(name, datasets.Audio(decode=False))
    return dataset


def with_decoded_audio(row: Any, audio_key: str, keeps_channels: bool) -> Any:
    """Gives the key's column its ``array`` and ``sampling_rate``. Channels are averaged, as ``datasets`` does."""
    from datasets.utils.file_utils import xopen

    column = audio_key.partition('.')[0]
    stored = row.get(column)
    if not isinstance(stored, dict) or set(stored) != {'bytes', 'path'}:
        return row
    try:
        with xopen(stored['path'], 'rb') if stored['bytes'] is None else io.BytesIO(stored['bytes']) as file:
            samples, sample_rate = soundfile.read(file, dtype='float32')
    except soundfile.SoundFileError as error:
        raise ValueError(
            f"The audio {stored['path']!r} in the column {column!r} is damaged, or not WAV, FLAC, Ogg or MP3: {error}"
        ) from error
    if samples.ndim > 1 and not keeps_channels:
        samples = samples.mean(axis=1)
    return {**row, column: {'path': stored['path'], 'array': samples, 'sampling_rate': sample_rate}}
