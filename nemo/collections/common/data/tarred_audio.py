# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The stage of a tarred data set that turns shards into the audio files that its manifest wants."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from nemo.collections.common.data.bad_samples.checks import read_fault
from nemo.collections.common.data.bad_samples.counts import DECODED, Sample
from nemo.collections.common.data.checked_audio import ManifestScreen
from nemo.collections.common.data.tar_members import SHARD_FAULTS, Member, members, reject_missing_rows
from nemo.collections.common.parts.preprocessing.manifest import file_id_of
from nemo.utils import logging

__all__ = ['TarredAudio']


_NUMBER_IN_NAME = re.compile(r'(\d+)\D*\.tar[^/]*$')


class TarredAudio:
    """Yields a member's content and key. It reads no member that the manifest leaves out.

    Args:
        shards: How many the loaded manifests describe.
        formats: The audio files' extensions, joined by semicolons.
        as_bytes: Whether even a large member is read into memory, for code that expects that.
    """

    def __init__(self, screen: ManifestScreen, collection: Any, shards: int, formats: str, as_bytes: bool) -> None:
        self._screen, self._collection, self._as_bytes = screen, collection, as_bytes
        self._extensions = {f'.{extension}' for extension in formats.split(';')}
        self._shard_of_entry = screen.shards_of(collection)
        self._sizes = np.bincount(self._shard_of_entry, minlength=len(screen.shard_numbers))
        self._knows_shards = len(screen.shard_numbers) >= shards
        if screen.sample_guard.is_active and screen.shard_numbers and not self._knows_shards:
            logging.warning("Without a shard_id in each manifest row, audio that the shards lack can't be named.")

    def __call__(self, shards: Iterable[dict[str, str]]) -> Iterator[tuple[Any, str]]:
        for shard in shards:
            met: set[int] = set()
            damage = None
            try:
                yield from self._wanted_members(shard['url'], met)
            except SHARD_FAULTS as error:
                damage = error
            self._report_unmet(shard['url'], met, damage)

    def _wanted_members(self, url: str, met: set[int]) -> Iterator[tuple[Any, str]]:
        last = None
        for member in members(url, self._screen.sample_guard.retries):
            stem, extension = os.path.splitext(member.name)
            indices = self._collection.mapping.get(file_id_of(member.name))
            if not indices or not member.info.isreg() or extension.lower() not in self._extensions or stem == last:
                continue
            last, content = stem, None
            if self._is_wanted(member, [self._collection[index] for index in indices]):
                content = member.read() if self._as_bytes else member.content()
            met.update(indices)
            if content is not None:
                yield content, member.name if '.' in os.path.basename(stem) else stem

    def _is_wanted(self, member: Member, entries: list[Any]) -> bool:
        screen = self._screen
        if not screen.has_limits or any(entry.duration is not None for entry in entries):
            return True
        try:
            seconds = member.header().duration
        except SHARD_FAULTS:
            raise
        except Exception as error:
            for entry in entries:
                sample = screen.sample(entry.id, entry.audio_file)
                screen.sample_guard.rejects(sample, read_fault(error), DECODED, error=error)
            return False
        left = ((entry, seconds - max(entry.offset or 0, 0)) for entry in entries)
        return any(rest < 0 or screen.admits(rest, entry.id, entry.audio_file, DECODED) for entry, rest in left)

    def _report_unmet(self, url: str, met: set[int], damage: Exception | None) -> None:
        shard = self._shard_in_manifest(url, met)
        if shard is None and isinstance(damage, FileNotFoundError):
            raise damage  # with its rows uncounted, a wrong mount would pass for one bad file
        if shard is None and damage is not None:
            cause = f"this shard can't be read to the end ({damage}), and no shard_id says which rows are lost"
            self._screen.sample_guard.rejects(Sample(None, None, url), cause, DECODED, error=damage)
        if shard is None or len(met) >= self._sizes[shard]:
            return
        unmet = (int(index) for index in np.flatnonzero(self._shard_of_entry == shard) if index not in met)
        entries = map(self._collection.__getitem__, unmet)
        rows = (self._screen.sample(entry.id, entry.audio_file) for entry in entries)
        reject_missing_rows(self._screen.sample_guard, url, rows, DECODED, damage)

    def _shard_in_manifest(self, url: str, met: set[int]) -> int | None:
        """Nothing else depends on shard_id, so it is trusted only if it agrees with the members that were found."""
        if not self._knows_shards or len(self._collection) != len(self._shard_of_entry):
            return None
        candidates = set(self._shard_of_entry[list(met)].tolist())
        if not met:
            number, known = _NUMBER_IN_NAME.search(url), self._screen.shard_numbers
            ids = ('None', number and str(int(number[1])))
            candidates = {shard for (_, shard_id), shard in known.items() if shard_id in ids}
        return candidates.pop() if len(candidates) == 1 else None
