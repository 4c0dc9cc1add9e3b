# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Puts datasets other than the transcribed ones under the bad-sample policy. Their rows are checked when read."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from nemo.collections.common.data.bad_samples.checks import read_fault
from nemo.collections.common.data.bad_samples.counts import DECODED, Sample
from nemo.collections.common.data.checked_audio import (
    CollatesUsable,
    ManifestScreen,
    guarded_audio,
    refuse_oversized,
)
from nemo.collections.common.manifest.places import RowPlaces, audio_key

__all__ = ['ChecksEntries', 'EntryScreen', 'collates_usable', 'longest_signal']


class EntryScreen(ManifestScreen):
    """A screen for rows that the dataset has listed and filtered itself. A row's id is its key in ``places``."""

    def __init__(self, places: RowPlaces | None = None, max_duration: float | None = None) -> None:
        super().__init__(None, max_duration or None)
        self.places, self.max_duration = places or RowPlaces(), max_duration or None
        self._place_of = self.places.of


class _Entry(NamedTuple):
    """What ``guarded_audio`` asks of an entry."""

    id: object
    audio_file: Any
    offset: float | None
    duration: float | None
    text_tokens: tuple[int, ...] = ()


class ChecksEntries(CollatesUsable):
    """A dataset with an ``EntryScreen``. With neither a purpose nor ``on_bad_sample``, it reads unchecked."""

    manifest_screen: EntryScreen | None = None

    @property
    def _is_checked(self) -> bool:
        return self.manifest_screen is not None and self.manifest_screen.sample_guard.is_active

    def _checked_audio(self, entry: Any, source: Any, **options: Any) -> torch.Tensor | None:
        """What the featurizer makes of an entry's file, or None if the utterance is left out."""
        if not self._is_checked:
            return self.featurizer.process(source, **options)  # type: ignore[attr-defined,no-any-return]
        name = source if isinstance(source, str) else entry.audio_file
        key = audio_key(entry.audio_file, entry.offset)
        row = _Entry(key, name, options['offset'], options['duration'])
        audio: torch.Tensor | None = guarded_audio(self, row, source, **options)
        return audio

    def _checked_rttm(self, entry: Any, parse: Callable[..., torch.Tensor], **options: object) -> torch.Tensor | None:
        """The targets that ``parse`` makes of an entry's RTTM file, or None if the session is left out."""
        if self.manifest_screen is None or not self._is_checked or not entry.rttm_file:
            return parse(**options)
        guard = self.manifest_screen.sample_guard
        try:
            return guard.retries.read(functools.partial(parse, **options), entry.rttm_file)
        except (OSError, ValueError, IndexError) as error:
            manifest, line = self.manifest_screen.places.of(audio_key(entry.audio_file, entry.offset))
            sample = Sample(manifest, line, entry.rttm_file)
            cause = read_fault(error) if isinstance(error, OSError) else f"it can't be read as RTTM: {error}"
            if not guard.rejects(sample, cause, DECODED, error=error):
                raise
        return None


def collates_usable(collate: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Has a dataset's collate method leave out skipped items, and refuse a batch past ``max_batch_mib``."""

    @functools.wraps(collate)
    def collate_usable(dataset: Any, batch: Any) -> Any:
        if not getattr(dataset, '_is_checked', False):
            return collate(dataset, batch)
        usable = [item for item in batch if item is not None]
        refuse_oversized(map(longest_signal, usable))
        return collate(dataset, usable) if usable else None

    return collate_usable


def longest_signal(item: object) -> torch.Tensor | None:
    """An item's largest tensor. If that was cut from checked audio, it learns which file that came from."""
    tensors = (leaf for leaf in tree_leaves(item) if isinstance(leaf, torch.Tensor))
    longest = max(tensors, key=torch.numel, default=None)
    if longest is not None and hasattr(longest._base, 'origin'):
        vars(longest).setdefault('origin', vars(longest._base)['origin'])
    return longest
