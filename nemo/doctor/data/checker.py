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
from nemo.collections.asr.parts.preprocessing.multichannel import refuse_multichannel
from nemo.collections.common.data.bad_samples.counts import BadSampleError, Sample
from nemo.collections.common.data.bad_samples.policy import SampleGuard, Usually
from nemo.collections.common.data.checked_audio import ManifestScreen, guarded_audio
from nemo.collections.common.data.lhotse.checked_audio import DROPPED_BY_LHOTSE
from nemo.collections.common.data.lhotse.checked_cuts import RowScreen
from nemo.collections.common.data.lhotse.manifest_source import Row
from nemo.collections.common.data.tar_members import SHARD_FAULTS, Member, members
from nemo.collections.common.manifest.durations import header_seconds, is_usable_duration
from nemo.collections.common.manifest.load import parse_as_usual, tokens_of
from nemo.collections.common.manifest.rows import parsed_row
from nemo.collections.common.manifest.text import ManifestError
from nemo.collections.common.parts.preprocessing.manifest import file_id_of
from nemo.core.utils.loader_setup import Purpose
from nemo.doctor.data.decoders import featurizer_for
from nemo.doctor.data.results import SKIPPED, STOPS, USED, Fault, Place, Results, TarredRow, sample_at
from nemo.doctor.shard_names import number_in

__all__ = ['Checker', 'Entry', 'Settings', 'raw_row']


_EXTENSIONS = {f'.{name}' for name in VALID_FILE_FORMATS.split(';')}
_SEGMENT_SUFFIX = re.compile(r'-sub\d+(?=(\.\w+)?$)')
_ENDLESS = (stat.S_IFIFO, stat.S_IFCHR)


@dataclass(frozen=True)
class Settings:
    """The options that decide what is a fault."""

    decode: bool
    min_duration: float | None
    max_duration: float | None
    channel_selector: str | int | tuple[int, ...] | None
    ctc_subsampling: int
    lhotse: bool
    skip_missing_manifest_entries: bool
    tokenizer: Any
    split: str = 'train'
    on_bad_sample: str | None = None
    max_bad_fraction: float | None = None
    text_field: str = 'text'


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


class _Guard(SampleGuard):
    """Goes on past what would end the job, and knows what Lhotse leaves out even in evaluation."""

    lhotse_drops: str | None = None  # words of a cause, besides its errors in decoding

    def rejects(
        self, sample: Sample, cause: str, stage: str, usually: Usually = Usually.FAILS, error: Exception | None = None
    ) -> bool:
        if self.lhotse_drops and (self.lhotse_drops in cause or isinstance(error, DROPPED_BY_LHOTSE)):
            usually = Usually.SKIPPED
        try:
            return bool(super().rejects(sample, cause, stage, usually, error))
        except BadSampleError:
            results: Any = self.ledger
            results.add_fault(sample, STOPS, cause)
            return True


class Checker:
    """Takes a data set's place before ``guarded_audio``, for one piece of work."""

    def __init__(self, settings: Settings, tarred: bool) -> None:
        self._settings, self.results = settings, Results()
        self._least = -inf if settings.min_duration is None else settings.min_duration
        self._most = inf if settings.max_duration is None else settings.max_duration
        self.featurizer = featurizer_for(settings.lhotse, settings.decode)
        self.manifest_screen = _Screen(settings.min_duration, settings.max_duration, tarred)
        config = {'max_duration': settings.max_duration, 'max_bad_fraction': 1, 'io_retry_seconds': 0}
        # With the checks off, a bad sample does what it does on stock, which is mostly to raise.
        policy = 'error' if settings.on_bad_sample in ('off', False) else settings.on_bad_sample
        purpose = Purpose(settings.split, 'skip' if settings.split == 'train' else None, frame_seconds=0.01)
        guard: Any = _Guard(config | {'on_bad_sample': policy}, purpose)
        guard.reads_text = True
        if settings.lhotse:
            guard.lhotse_drops = "can't be decoded" if tarred else "past the end"
        guard.ledger, guard.frames_per_token = self.results, settings.ctc_subsampling
        self.manifest_screen.sample_guard = guard

    def check_rows(self, manifest: str, rows: Iterable[tuple[Place, str]]) -> Results:
        """A tarred set's rows are left waiting for their shards."""
        for place, text in rows:
            self.results.rows['all'] += 1
            audio, line = '', place.line
            try:
                if self._settings.lhotse and '_skipme' in text and raw_row(line, text, manifest).get('_skipme'):
                    item = {'audio_file': raw_row(line, text, manifest).get('audio_filepath', ''), 'skip': True}
                else:
                    item = parsed_row(line, text, manifest, lambda row: parse_as_usual(row, manifest))
                audio, item['id'] = item['audio_file'], (manifest, place)
                entry = self._entry(item, text)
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

    def _entry(self, item: dict[str, Any], text: str) -> Entry | None:
        audio, listed, screen = item['audio_file'], item.get('duration'), self.manifest_screen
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
        if (self._settings.lhotse and not self._has_lhotses_text(item, text)) or not screen.passes(item):
            return None
        if item['duration'] is not None and not self._least <= item['duration'] <= self._most:  # as the header has it
            self.results.rows['filtered'] += 1
            return None
        tokenizer = self._settings.tokenizer
        if (tokens := tokens_of(item, tokenizer) if tokenizer else item['token_labels'] or []) is None:
            screen.note_unparsed(item['id'], audio)
            return None
        if not self._settings.lhotse:
            screen.remark_on(item, listed, text)
        return Entry(item['id'], audio, item['duration'], item['offset'], tokens)

    def _has_lhotses_text(self, item: dict[str, Any], text: str) -> bool:
        (manifest, place), field = item['id'], self._settings.text_field
        row = Row(raw_row(place.line, text, manifest))
        row.manifest, row.line = manifest, place
        item['text'] = row.get(field) or ''
        screen = RowScreen(self.manifest_screen.sample_guard)
        screen.remark_on_segment(row, item['audio_file'], row.get('offset'), row.get('duration'))
        return not screen.rejects_text(row, item['audio_file'], field)

    def _is_filtered(self, duration: Any) -> bool:
        return is_usable_duration(duration) and not self._least <= duration <= self._most

    def _tarred_row(self, item: dict[str, Any], text: str, entry: Entry | None) -> TarredRow:
        manifest, place = item['id']
        if not self._settings.lhotse:
            shard = None if item['shard_id'] is None else str(item['shard_id'])
            return TarredRow(file_id_of(item['audio_file']), manifest, place, shard, entry)
        row = raw_row(place.line, text, manifest)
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
        sample = sample_at(*entry.id, entry.audio_file)
        if self._settings.lhotse and audio is not None and audio.ndim > 1:
            self._note_channels(sample, audio.shape[1])
        else:
            refuse_multichannel(audio)
        if len(results.faults) > known:
            return
        if audio is None:
            results.rows['filtered'] += 1
            return
        self._count(sample, entry.duration or header_seconds(source, entry.offset), entry.text_tokens)

    def _note_channels(self, sample: Sample, channels: int) -> None:
        if channels > 1:
            cause = f"it has {channels} channels and no channel_selector, so a batch with no mono file will fail"
            self.results.add_fault(sample, USED, cause)

    def _count(self, sample: Any, seconds: float, tokens: list[int]) -> None:
        self.results.add_utterance(seconds)
        if self._settings.tokenizer:
            manifest, place, audio = sample
            self.results.token_rates.append((manifest, place, audio, len(tokens) / seconds))

    def _stops(self, manifest: str, place: Place, audio: Any, error: Exception) -> None:
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, ManifestError):
            cause = str(error).removeprefix(str(ManifestError.at(manifest, place.line, '')))
        self.results.add_fault(sample_at(manifest, place, audio), STOPS, cause)


def raw_row(line: int, text: str, manifest: str) -> Any:
    """A row's own keys."""
    return parsed_row(line, text, manifest, json.loads, verbatim=True)


def _is_endless(path: str) -> bool:
    try:
        return stat.S_IFMT(os.stat(path).st_mode) in _ENDLESS
    except (OSError, ValueError):
        return False
