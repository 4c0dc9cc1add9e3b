# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Makes ``max_duration`` hold for manifest rows without a usable duration, by reading the audio file's header."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import inf, nextafter
from numbers import Real
from typing import Any

import soundfile

from nemo.collections.common.parts.preprocessing.manifest import file_id_of

__all__ = ['HOUR', 'DurationGuard', 'header_seconds', 'is_usable_duration', 'needs_header']


HOUR = 3600


def is_usable_duration(duration: object) -> bool:
    """Zero, a negative number and NaN pass every comparison that should stop a long file, and then mean "all"."""
    return isinstance(duration, float | Real) and 0 < float(duration) < inf


def needs_header(path: str, duration: object, sampling_rate: int | None) -> bool:
    """Whether a Lhotse row takes its length from its file. One of no length and no audio is left to be filtered."""
    if is_usable_duration(duration) or (sampling_rate is not None and '://' in path):
        return False
    if sampling_rate is not None and isinstance(duration, Real) and duration <= 0:
        try:
            soundfile.info(path)
        except soundfile.SoundFileError:
            return False
    return True


def header_seconds(source: Any, offset: float | None) -> float:
    """The time from the offset to the end of a file, by its header alone. Reading that long gets every sample."""
    with soundfile.SoundFile(_rewound(source)) as file:
        rate = file.samplerate
        frames = file.frames - (int(offset * rate) if offset and offset > 0 else 0)
    _rewound(source)
    if frames < 0:
        raise ValueError("the offset is past the end")
    seconds: float = frames / rate
    return seconds if int(seconds * rate) == frames else nextafter(seconds, inf)


class DurationGuard:
    """One dataset's duration limits. A tarred dataset learns a missing duration only when it meets the member."""

    def __init__(self, min_duration: float | None, max_duration: float | None, tarred: bool = False) -> None:
        self._least = -inf if min_duration is None else min_duration
        self._most = inf if max_duration is None else max_duration
        self.is_tarred = tarred

    @property
    def has_limits(self) -> bool:
        """Whether a duration has to be known."""
        return self._most < inf

    def mend(self, item: dict[str, Any]) -> None:
        """Replaces a parsed row's unusable duration, unless the duration filter will drop the row as it is."""
        seconds = item['duration']
        if is_usable_duration(seconds) or self.is_tarred or not self.has_limits:
            return
        if seconds is None or not (seconds < self._least or seconds > self._most):
            with suppress(Exception):  # the file may be back when it is read, or be a key for a custom featurizer
                item['duration'] = header_seconds(item['audio_file'], item['offset'])

    def may_decode(self, entry: Any, source: Any) -> bool:
        """Whether an entry is within the limits. A very long duration may be a placeholder, so it is checked too."""
        listed = entry.duration if is_usable_duration(entry.duration) else inf
        if listed <= HOUR or not self.has_limits:
            return True
        if listed < inf:  # taken at its word, as when the row was listed
            return self._admits_entry(listed, entry)
        try:
            seconds = min(listed, header_seconds(source, entry.offset))
        except Exception:
            return True  # the featurizer then meets the fault, unless it has its own way to read
        return self._admits_entry(seconds, entry)

    def filter_members(self, collection: Any, members: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
        """A WebDataset stage, for a member's bytes, its name and, if it has several rows, the row's number."""
        for member in members:
            is_usual = type(member) is tuple and isinstance(member[0], bytes)  # a subclass's stage may give others
            index = collection.mapping.get(file_id_of(member[1])) if is_usual and self.has_limits else None
            entry = None if index is None else collection[index[member[2]] if isinstance(index, list) else index]
            if entry is None or self.may_decode(entry, io.BytesIO(member[0])):
                yield member

    def _admits_entry(self, seconds: float, entry: Any) -> bool:
        return self._least <= seconds <= self._most


def _rewound(source: Any) -> Any:
    if hasattr(source, 'seek'):
        source.seek(0)
    return source[0] if isinstance(source, list) else source  # one file for each channel
