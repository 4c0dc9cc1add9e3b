# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Makes and checks the cuts on their way into a Lhotse sampler, without reading audio that will be filtered out."""

import io
import tarfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import inf
from operator import itemgetter
from typing import Any

import soundfile
from lhotse import AudioSource, CutSet, Recording, lazy
from lhotse.audio.backend import soundfile_load
from lhotse.cut import Cut, MixedCut
from lhotse.serialization import open_best

from nemo.collections.common.data.bad_samples import checks
from nemo.collections.common.data.bad_samples.checks import found_at, note_folder_if_present, place_of, text_fault
from nemo.collections.common.data.bad_samples.counts import LISTED, Sample
from nemo.collections.common.data.bad_samples.io_retries import RetryingStream
from nemo.collections.common.data.bad_samples.policy import SampleGuard, Usually, guard_of_new_data
from nemo.collections.common.data.lhotse.decoders import refuse_missing_decoder
from nemo.collections.common.data.lhotse.empty_passes import CheckedPasses
from nemo.collections.common.data.lhotse.manifest_source import ManifestSource, Row
from nemo.collections.common.data.lhotse.row_audio import ROUNDING_SECONDS, RowSource
from nemo.collections.common.data.lhotse.sampler_graph import source_attribute, stages
from nemo.collections.common.data.tar_members import (
    LARGE,
    SHARD_FAULTS,
    Member,
    Span,
    members,
    opened,
    reject_missing_rows,
)
from nemo.collections.common.manifest.durations import is_usable_duration

__all__ = [
    'LengthScreen',
    'RowScreen',
    'cut_of_row',
    'listed_members',
    'member_cuts',
    'note_shortfall',
    'sample_of_cut',
    'sample_of_row',
    'source_of',
]


_KEEP_DURATIONS = (
    *(CutSet, ManifestSource, lazy.LazyIteratorChain, lazy.LazyRepeater),
    *(lazy.LazyIteratorMultiplexer, lazy.LazyInfiniteApproximateMultiplexer),
)
_FASTEST_PERTURBATION = 1.1


@dataclass
class RowScreen:
    """What a reader of NeMo manifests knows of the loader that it feeds."""

    sample_guard: SampleGuard = field(default_factory=SampleGuard)
    max_duration: float = inf
    shrinks_by: float = inf  # the most that later steps shorten a cut by

    @property
    def surely_too_long(self) -> float:
        """The seconds past which a cut will be filtered out, so that its audio is never needed."""
        limit = self.max_duration if self.max_duration < inf else self.sample_guard.longest
        return limit * self.shrinks_by if self.shrinks_by < inf else inf

    def rejects_text(self, row: Row, audio: str, text_field: str) -> bool:
        """A row without the key is unlabelled, which is no fault. It is remarked on."""
        guard, text = self.sample_guard, row.get(text_field, '')
        if guard.reads_text and text_field not in row:
            guard.remarks(sample_of_row(row, audio), checks.NO_TEXT)
        if not (guard.reads_text and guard.is_active and (cause := text_fault(text))):
            return False
        if text is None:
            guard.suspects(sample_of_row(row, audio), "the transcript is null, and is taken to be empty", LISTED)
            return False
        return bool(guard.rejects(sample_of_row(row, audio), cause, LISTED))

    def remark_on_segment(self, row: Row, audio: str, offset: object, duration: object) -> None:
        """A reader may have taken these two out of the row."""
        if offset and not is_usable_duration(duration):
            self.sample_guard.remarks(sample_of_row(row, audio), checks.OPEN_ENDED)

    def origin(self, row: Row) -> dict[str, Any]:
        """Custom fields by which a fault that shows later is traced to its row."""
        return {'manifest_origin': row.manifest, 'manifest_line': row.line} if self.sample_guard.is_active else {}


class LengthScreen:
    """A filter that takes out bad lengths, and leaves those outside the config's limits to the duration filter."""

    def __init__(self, cuts: CutSet, config: Any, reads_text: bool) -> None:
        """Also hands the guard to the readers behind ``cuts``."""
        self.sample_guard = guard = guard_of_new_data()
        self._least, self._most = config.min_duration or 0, inf if config.max_duration is None else config.max_duration
        self.sample_guard.refuse_other_settings(config)
        self.sample_guard.reads_text |= reads_text
        self._has_windows = config.cut_into_windows_duration is not None

        chain = list(stages(cuts))
        shrinks_by = _FASTEST_PERTURBATION if config.perturb_speed else 1
        if self._has_windows or config.truncate_duration is not None or not all(map(_keeps_durations, chain)):
            shrinks_by = inf
        for stage in chain:
            if hasattr(type(stage), 'row_screen'):
                stage.row_screen = RowScreen(guard, self._most, shrinks_by)
            elif guard.on_bad_sample == 'off':
                continue
            elif isinstance(stage, ManifestSource):
                note_folder_if_present(str(stage.path))
                stage.opener = partial(_open_manifest, guard)
            elif isinstance(stage, lazy.LazyRepeater) and stage.times is None:
                name = source_attribute(stage)
                setattr(stage, name, CheckedPasses(getattr(stage, name), guard))

    def __call__(self, cut: Any) -> bool:
        guard = self.sample_guard
        if not guard.is_active:
            return True
        if isinstance(cut, Cut) and self._least <= cut.duration <= self._most:
            # The last window of a recording may be short, and max_duration replaces the limit on long ones.
            is_allowed = self._has_windows if cut.duration < guard.shortest else self._most < inf
            fault = None if is_allowed else guard.length_fault(cut.duration)
            if fault and guard.rejects(sample_of_cut(cut), fault[0], LISTED, fault[1]):
                return False
        guard.accepts(LISTED)
        return True


def sample_of_row(row: Row, audio: str) -> Sample:
    """Where a row stood."""
    return Sample(row.manifest, row.line, audio)


def source_of(cut: Any) -> Any:
    """The first ``AudioSource`` of a cut's own recording. None for a mix, or for a cut without one."""
    recording = None if isinstance(cut, MixedCut) else getattr(cut, 'recording', None)
    return recording.sources[0] if recording and recording.sources else None


def sample_of_cut(cut: Any) -> Sample:
    """Where a cut came from. Of a mix, its first recording."""
    while isinstance(cut, MixedCut):
        cut = cut.first_non_padding_cut
    recording, custom = getattr(cut, 'recording', None), cut.custom or {}
    source = getattr(source_of(cut), 'source', None)
    audio = source if isinstance(source, str) and source else recording.id if recording else cut.id
    manifest = custom.get('manifest_origin')
    return Sample(manifest and str(manifest), custom.get('manifest_line'), audio)


def _open_manifest(guard: SampleGuard, path: Any, mode: str) -> Any:
    """A loader that is passed to a Trainer gets an active guard only then."""
    return RetryingStream(open_best, guard.retries, path, mode) if guard.is_active else open_best(path, mode)


def _keeps_durations(stage: Any) -> bool:
    if isinstance(stage, lazy.LazyMapper):
        return getattr(getattr(stage.fn, 'func', None), '__name__', None) == 'attach_tags'
    return type(stage) in _KEEP_DURATIONS or hasattr(type(stage), 'row_screen')


def cut_of_row(reader: Any, row: Row, audio_path: str, offset: Any, duration: Any, sampling_rate: Any) -> Any:
    """What the reader's ``_create_cut`` gives, with an unusable duration taken from the header. None if skipped."""
    screen: RowScreen = reader.row_screen
    guard, sample = screen.sample_guard, sample_of_row(row, audio_path)
    if screen.rejects_text(row, audio_path, reader.text_field):
        return None
    if reader.metadata_only:
        return reader._create_cut(audio_path=audio_path, offset=offset, duration=duration, sampling_rate=sampling_rate)

    listed, place = duration, place_of(audio_path, row.manifest) if guard.is_active else audio_path
    # A row with a sample rate and no length makes a cut without its file, which Lhotse then drops.
    is_empty = sampling_rate is not None and isinstance(duration, int | float) and duration <= 0
    if not is_usable_duration(duration) and (sampling_rate is None or '://' not in audio_path):
        listed = sampling_rate = None  # the header is read

    def create() -> Any:
        path, seconds = found_at(place, audio_path), listed
        if listed is None and sampling_rate is None and offset is not None:  # for a subclass's _create_cut too
            seconds = Recording.from_file(path).duration - offset
        return reader._create_cut(audio_path=path, offset=offset, duration=seconds, sampling_rate=sampling_rate)

    try:
        cut = guard.retries.read(create, place) if sampling_rate is None else create()
    except Exception as error:
        if guard.is_active:
            refuse_missing_decoder('file', audio_path)
        usually = Usually.SKIPPED if is_empty else Usually.FAILS
        guard.rejects(sample, checks.read_fault(error, audio_path, offset), LISTED, usually, error)
        return None
    if offset and cut.duration <= 0:
        guard.rejects(sample, checks.past_the_end(offset, cut.recording.duration), LISTED, Usually.SKIPPED)
        return None
    screen.remark_on_segment(row, audio_path, offset, duration)
    note_shortfall(screen, row, audio_path, cut.duration, listed)
    return cut


def note_shortfall(screen: RowScreen, row: Row, audio: str, seconds: float, listed: float | None) -> None:
    """Names audio that ends early, unless it will be left out anyway."""
    guard = screen.sample_guard
    if listed and guard.shortest <= seconds < listed - ROUNDING_SECONDS and seconds <= screen.surely_too_long:
        guard.suspects(sample_of_row(row, audio), checks.shortfall(seconds, listed), LISTED)


def listed_members(url: str, rows_by_name: Mapping[str, list[Row]], screen: RowScreen) -> Iterator[Member]:
    """A shard's members. If it is walked to the end, the rows that it lacked are reported."""
    unmet, damage = dict(rows_by_name), None
    try:
        for member in members(url, screen.sample_guard.retries):
            unmet.pop(member.name, None)
            yield member
    except SHARD_FAULTS as error:
        damage = error
    if unmet:
        lacking = (sample_of_row(row, name) for name, rows in unmet.items() for row in _in_use(rows))
        reject_missing_rows(screen.sample_guard, url, lacking, LISTED, damage, isinstance(damage, tarfile.ReadError))


def member_cuts(
    reader: Any, member: Member, rows: list[Row], cut_out: Callable[..., Any]
) -> Iterator[tuple[Row, Any]]:
    """Each usable row with its cut. ``cut_out`` takes a segment of a recording into memory."""
    screen: RowScreen = reader.row_screen
    guard, rows = screen.sample_guard, _in_use(rows)
    try:
        header: Any = _header(member, rows, screen.surely_too_long) if rows else None
    except (soundfile.SoundFileError, *SHARD_FAULTS) as error:
        for row in rows:
            guard.rejects(sample_of_row(row, member.name), checks.read_fault(error), LISTED, Usually.SKIPPED, error)
        return
    for row in rows:
        if screen.rejects_text(row, member.name, reader.text_field):
            continue
        offset, listed = row.get('offset') or 0.0, row['duration'] if is_usable_duration(row.get('duration')) else None
        try:
            cut = _cut(member, header, offset, listed, screen.surely_too_long, cut_out)
        except Exception as error:
            seconds = header.duration
            cause = checks.past_the_end(offset, seconds) if offset >= seconds else checks.read_fault(error)
            guard.rejects(sample_of_row(row, member.name), cause, LISTED, error=error)
            continue
        if cut.duration > screen.surely_too_long and row.get('alt_text'):
            continue  # expanding it would load its audio ahead of the filter
        screen.remark_on_segment(row, member.name, offset, listed)
        note_shortfall(screen, row, member.name, cut.duration, listed)
        yield row, cut


def _in_use(rows: list[Row]) -> list[Row]:
    return sorted((row for row in rows if not row.get('_skipme')), key=itemgetter('audio_filepath'))


def _header(member: Member, rows: list[Row], too_long: float) -> Any:
    durations: list[Any] = [row.get('duration') for row in rows]
    if member.info.size <= LARGE and any(is_usable_duration(one) and one <= too_long for one in durations):
        return soundfile.info(io.BytesIO(member.read()))
    return member.header()


def _cut(
    member: Member, header: Any, offset: float, listed: float | None, too_long: float, cut_out: Callable[..., Any]
) -> Any:
    is_whole = abs(listed - header.duration) < ROUNDING_SECONDS if listed else not offset
    seconds = header.duration if is_whole else min(listed or header.duration, header.duration - offset)
    if seconds > too_long + 1e-3:
        # Still yielded, without audio: each cut advances the random draws and extra fields of those after it.
        cut = _recording(member, header, AudioSource, b'').to_cut()
        return cut if is_whole else cut.truncate(offset=offset, duration=seconds, preserve_id=True)
    if is_whole or not header.frames:
        return _recording(member, header, RowSource, member.read()).to_cut()
    content = member.content()
    recording = _recording(member, header, _SpanSource if isinstance(content, Span) else AudioSource, content)
    return cut_out(recording, offset=offset, duration=listed)


def _recording(member: Member, header: Any, kind: type, content: Any) -> Any:
    source = kind('memory', list(range(header.channels)), content)
    return Recording(member.name, [source], int(header.samplerate), header.frames, header.duration)


@dataclass
class _SpanSource(AudioSource):  # type: ignore[misc]
    def load_audio(self, offset: float = 0.0, duration: float | None = None, **_: Any) -> Any:
        with opened(self.source) as file:
            return soundfile_load(file, offset, duration)[0]
