# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Puts rows and their audio through the screen and the guard that training uses."""

import json
import os
import re
import stat
import tarfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from nemo.collections.asr.data.audio_to_text import VALID_FILE_FORMATS
from nemo.collections.asr.parts.preprocessing.features import WaveformFeaturizer
from nemo.collections.asr.parts.preprocessing.multichannel import refuse_multichannel
from nemo.collections.common.data.bad_samples.counts import Sample
from nemo.collections.common.data.bad_samples.policy import SampleGuard
from nemo.collections.common.data.checked_audio import ManifestScreen, guarded_audio
from nemo.collections.common.data.tar_members import SHARD_FAULTS, Member, members
from nemo.collections.common.manifest.durations import header_seconds, is_usable_duration
from nemo.collections.common.manifest.load import parse_as_usual, tokens_of
from nemo.collections.common.manifest.rows import parsed_row
from nemo.collections.common.manifest.text import ManifestError
from nemo.collections.common.parts.preprocessing.manifest import file_id_of
from nemo.core.utils.loader_setup import Purpose
from nemo.doctor.data.headers import HeaderFeaturizer
from nemo.doctor.data.results import SKIPPED, STOPS, USED, Fault, Place, Results, TarredRow, sample_at
from nemo.doctor.shard_names import number_in

__all__ = ['Checker', 'Entry', 'Settings']


_TRAINING = Purpose('train', 'skip', frame_seconds=0.01)
_EXTENSIONS = {f'.{name}' for name in VALID_FILE_FORMATS.split(';')}
_SEGMENT_SUFFIX = re.compile(r'-sub\d+(?=(\.\w+)?$)')
_ENDLESS = (stat.S_IFIFO, stat.S_IFCHR)


@dataclass(frozen=True)
class Settings:
    """The options that decide what is a fault."""

    decode: bool
    min_duration: float | None
    max_duration: float | None
    channel_selector: str | int | None
    ctc_subsampling: int
    lhotse: bool
    skip_missing_manifest_entries: bool
    tokenizer: Any


class Entry(NamedTuple):
    """What the guard reads of a collection's entry."""

    id: tuple[str, Place]
    audio_file: Any
    duration: float | None
    offset: float | None
    text_tokens: list[int]


class _Screen(ManifestScreen):
    def sample(self, row_id: Any, audio_file: Any) -> Sample:
        return sample_at(row_id[0], row_id[1], audio_file)


class Checker:
    """Takes a data set's place before ``guarded_audio``, for one piece of work."""

    def __init__(self, settings: Settings, tarred: bool) -> None:
        self._settings, self.results = settings, Results()
        self._least = -inf if settings.min_duration is None else settings.min_duration
        self._most = inf if settings.max_duration is None else settings.max_duration
        self.featurizer = WaveformFeaturizer(sample_rate=None) if settings.decode else HeaderFeaturizer()
        self.manifest_screen = _Screen(settings.min_duration, settings.max_duration, tarred)
        config = {'max_duration': settings.max_duration, 'max_bad_fraction': 1, 'io_retry_seconds': 0}
        guard: Any = SampleGuard(config, _TRAINING)
        guard.ledger, guard.frames_per_token = self.results, settings.ctc_subsampling
        self.manifest_screen.sample_guard = guard

    def check_rows(self, manifest: str, rows: Iterable[tuple[Place, str]]) -> Results:
        """A tarred set's rows are left waiting for their shards."""
        for place, text in rows:
            self.results.rows['all'] += 1
            audio, line = '', place.line
            try:
                if self._settings.lhotse and '_skipme' in text and _raw(line, text, manifest).get('_skipme'):
                    item = {'audio_file': _raw(line, text, manifest).get('audio_filepath', ''), 'skip': True}
                else:
                    item = parsed_row(line, text, manifest, lambda row: parse_as_usual(row, manifest))
                audio, item['id'] = item['audio_file'], (manifest, place)
                entry = self._entry(item)
                if self.manifest_screen.is_tarred:
                    self.results.waiting.append(self._tarred_row(item, text, entry))
                elif entry is not None:
                    self._check_audio(entry, audio)
            except Exception as error:
                self._stops(manifest, place, audio, error)
        return self.results

    def check_shard(self, url: str, rows_of: Callable[[str], list[TarredRow]]) -> Results:
        """``rows_of`` finds the rows that have a key."""
        number = number_in(url)
        try:
            for member in members(url):
                if self._settings.lhotse:
                    rows = rows_of(f'{number}/{member.name}')
                    if not rows and not self._settings.skip_missing_manifest_entries:
                        self.results.faults.append(Fault(url, None, member.name, STOPS, "no row names this member"))
                else:
                    is_audio = member.info.isreg() and os.path.splitext(member.name)[1].lower() in _EXTENSIONS
                    rows = rows_of(file_id_of(member.name)) if is_audio else []
                self._check_member(member, [row.entry for row in rows if row.entry is not None])
        except SHARD_FAULTS as error:
            self.results.faults.append(
                Fault(url, None, None, SKIPPED, f"this shard can't be read to the end: {error}")
            )
        return self.results

    def _entry(self, item: dict[str, Any]) -> Entry | None:
        audio, screen = item['audio_file'], self.manifest_screen
        if item.get('skip') or self._is_filtered(item['duration']):
            self.results.rows['filtered'] += 1
            return None
        if not screen.is_tarred:
            paths = audio if isinstance(audio, list) else [audio]
            if any('://' in path for path in paths):
                self.results.rows['remote'] += 1
                return None
            if any(map(_is_endless, paths)):
                cause = "it is a pipe or a device, on which a loader would wait"
                self.results.add_fault(screen.sample(item['id'], audio), STOPS, cause)
                return None
        if not screen.passes(item):
            return None
        if item['duration'] is not None and not self._least <= item['duration'] <= self._most:  # as the header has it
            self.results.rows['filtered'] += 1
            return None
        tokenizer = self._settings.tokenizer
        tokens = tokens_of(item, tokenizer) if tokenizer else item['token_labels'] or []
        return Entry(item['id'], audio, item['duration'], item['offset'], tokens)

    def _is_filtered(self, duration: Any) -> bool:
        return is_usable_duration(duration) and not self._least <= duration <= self._most

    def _tarred_row(self, item: dict[str, Any], text: str, entry: Entry | None) -> TarredRow:
        manifest, place = item['id']
        if not self._settings.lhotse:
            shard = None if item['shard_id'] is None else str(item['shard_id'])
            return TarredRow(file_id_of(item['audio_file']), manifest, place, shard, entry)
        row = _raw(place.line, text, manifest)
        shard = str(row['shard_id']) if 'shard_id' in row else number_in(manifest)
        key = f"{shard}/{_SEGMENT_SUFFIX.sub('', row.get('audio_filepath', ''))}"
        return TarredRow(key, manifest, place, shard, entry)

    def _check_member(self, member: Member, entries: list[Entry]) -> None:
        for entry in entries:
            with member.open() as file:
                file.seek(max(0, member.info.size - 1))
                if member.info.size and not file.read(1):
                    raise tarfile.ReadError("it ends inside a member")
                file.seek(0)
                file.tar_member = entry.audio_file
                self.results.met.append(entry.id)
                try:
                    self._check_audio(entry, file)
                except Exception as error:
                    self._stops(*entry.id, entry.audio_file, error)

    def _check_audio(self, entry: Entry, source: Any) -> None:
        results, known = self.results, len(self.results.faults)
        options = {'offset': entry.offset or 0, 'duration': entry.duration}
        audio = guarded_audio(self, entry, source, channel_selector=self._settings.channel_selector, **options)
        if self._settings.lhotse and audio is not None and audio.ndim > 1:
            cause = f"it has {audio.shape[1]} channels and no channel_selector, so a batch with no mono file will fail"
            results.add_fault(sample_at(*entry.id, entry.audio_file), USED, cause)
        else:
            refuse_multichannel(audio)
        if len(results.faults) > known:
            return
        if audio is None:
            results.rows['filtered'] += 1
            return
        seconds = entry.duration or header_seconds(source, entry.offset)
        results.add_utterance(seconds)
        if self._settings.tokenizer:
            results.token_rates.append((*entry.id, str(entry.audio_file), len(entry.text_tokens) / seconds))

    def _stops(self, manifest: str, place: Place, audio: Any, error: Exception) -> None:
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, ManifestError):
            cause = str(error).removeprefix(str(ManifestError.at(manifest, place.line, '')))
        self.results.add_fault(sample_at(manifest, place, audio), STOPS, cause)


def _raw(line: int, text: str, manifest: str) -> Any:
    return parsed_row(line, text, manifest, json.loads, verbatim=True)


def _is_endless(path: str) -> bool:
    try:
        return stat.S_IFMT(os.stat(path).st_mode) in _ENDLESS
    except (OSError, ValueError):
        return False
