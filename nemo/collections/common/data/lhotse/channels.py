# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""``channel_selector`` for Lhotse cuts, with the meaning that it has in NeMo's other loaders."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from lhotse import MonoCut, MultiCut
from lhotse.augmentation import AudioTransform
from lhotse.cut import MixedCut
from lhotse.utils import fastcopy

__all__ = ['AVERAGE', 'MeanOfChannels', 'select_channels']


AVERAGE = 'average'


def select_channels(cut: Any, channel_selector: Any) -> Any:
    """Takes an index, a list of them, 'average', or the name of a custom field that holds one of these.

    No audio is read here: the sampler may be in the training process.
    """
    selector = _resolve(cut, channel_selector)
    if selector == AVERAGE and isinstance(cut, MixedCut) and cut.num_channels > 1:
        return fastcopy(cut, tracks=[fastcopy(track, cut=select_channels(track.cut, AVERAGE)) for track in cut.tracks])
    if isinstance(cut, MultiCut) and cut.has_recording and selector == AVERAGE:
        listed = [channel for source in cut.recording.sources for channel in source.channels]
        return _mixed_down(cut, [listed.index(channel) for channel in cut.channel])
    # A NeMo manifest row that has a sample rate is taken for mono, without a look at the file.
    if isinstance(cut, MonoCut) and cut.has_recording and cut.recording.num_channels == 1:
        unopened = any(source.type in ('file', 'url') for source in cut.recording.sources)
        if unopened and (selector == AVERAGE or len(selector) == 1):
            return _mixed_down(cut, None if selector == AVERAGE else selector)
    if selector == AVERAGE:
        return cut
    _check(selector, cut.num_channels, cut.id)
    return cut if cut.num_channels == 1 else cut.with_channels(selector)


@dataclass
class MeanOfChannels(AudioTransform):  # type: ignore[misc]
    """Averages some rows of the loaded audio, or all."""

    rows: list[int] | None
    source: str

    def __call__(self, samples: np.ndarray, sampling_rate: int) -> np.ndarray:
        if self.rows is not None:
            _check(self.rows, len(samples), self.source)
            samples = samples[self.rows]
        return samples if len(samples) == 1 else samples.mean(axis=0, keepdims=True)

    def reverse_timestamps(self, offset: float, duration: float | None, sampling_rate: int) -> tuple[float, Any]:
        return offset, duration


def _resolve(cut: Any, selector: Any) -> Any:
    """'average', or a list of indices."""
    if isinstance(selector, str) and selector in (cut.custom or {}):
        selector = cut.custom[selector]
    if selector == AVERAGE:
        return selector
    indices = list(selector) if isinstance(selector, Iterable) else [selector]
    if not indices or not all(isinstance(index, int) for index in indices):
        raise ValueError(
            f"channel_selector is {selector!r} for {cut.id}. Set it to 'average', a channel's index, a list of "
            "indices, or a field that every manifest row has."
        )
    return indices


def _check(indices: list[int], channels: int, source: str) -> None:
    if not all(-channels <= index < channels for index in indices):
        raise ValueError(
            f"{source} has {channels} channel(s), and channel_selector asks for {indices}. Indices start at 0; "
            "0 and 'average' suit every file."
        )


def _mixed_down(cut: Any, rows: list[int] | None) -> MonoCut:
    # Lhotse drops the rows of a source that are listed under another channel, so all count as the one that stays.
    recording, channel = cut.recording, cut.channel if isinstance(cut, MonoCut) else 0
    mono = fastcopy(
        recording,
        sources=[fastcopy(source, channels=[channel]) for source in recording.sources],
        channel_ids=[channel],
        transforms=[*(recording.transforms or ()), MeanOfChannels(rows, recording.id)],
    )
    supervisions = [fastcopy(supervision, channel=channel) for supervision in cut.supervisions]
    return MonoCut(**{**vars(cut), 'recording': mono, 'channel': channel, 'supervisions': supervisions})
