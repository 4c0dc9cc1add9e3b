# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Makes the cuts of a tar shard, without reading audio that will be filtered out."""

import io
import tarfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import soundfile
from lhotse import AudioSource, Recording
from lhotse.audio.backend import soundfile_load

from nemo.collections.common.data.bad_samples import faults
from nemo.collections.common.data.bad_samples.findings import LISTED
from nemo.collections.common.data.bad_samples.guard import Usually
from nemo.collections.common.data.lhotse.cut_screen import RowScreen, sample_of_row
from nemo.collections.common.data.lhotse.manifest_source import Row
from nemo.collections.common.data.lhotse.row_audio import ROUNDING_SECONDS, RowSource
from nemo.collections.common.data.lhotse.row_cuts import note_shortfall
from nemo.collections.common.data.tar_members import LARGE, SHARD_FAULTS, Member, Span, members, opened
from nemo.collections.common.parts.preprocessing.manifest_rows import is_usable_duration


def listed_members(url: str, rows_by_name: Mapping[str, list[Row]], screen: RowScreen) -> Iterator[Member]:
    """A shard's members. If it is walked to the end, the rows that it lacked are reported."""
    unmet, damage = dict(rows_by_name), None
    try:
        for member in members(url, screen.sample_guard.retries):
            unmet.pop(member.name, None)
            yield member
    except SHARD_FAULTS as error:
        damage = error
    if not unmet:
        return
    cause = f"its shard can't be read to the end: {url!r}, {damage}" if damage else f"not in its shard, {url!r}"
    usually = Usually.SKIPPED if damage is None or isinstance(damage, tarfile.ReadError) else Usually.FAILS
    with screen.sample_guard.judging_at_the_end():
        for name, rows in unmet.items():
            for row in _in_use(rows):
                screen.sample_guard.rejects(sample_of_row(row, name), cause, LISTED, usually, damage)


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
            guard.rejects(sample_of_row(row, member.name), faults.read_fault(error), LISTED, Usually.SKIPPED, error)
        return
    for row in rows:
        if screen.rejects_text(row, member.name, reader.text_field):
            continue
        offset, listed = row.get('offset') or 0.0, row['duration'] if is_usable_duration(row.get('duration')) else None
        try:
            cut = _cut(member, header, offset, listed, screen.surely_too_long, cut_out)
        except Exception as error:
            seconds = header.duration
            cause = faults.past_the_end(offset, seconds) if offset >= seconds else faults.read_fault(error)
            guard.rejects(sample_of_row(row, member.name), cause, LISTED, error=error)
            continue
        if cut.duration > screen.surely_too_long and row.get('alt_text'):
            continue  # expanding it would load its audio ahead of the filter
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
    # Asking for more than there is gives the rest, and keeps a small offset from being taken for rounding.
    return cut_out(recording, offset=offset, duration=listed or header.duration + 1)


def _recording(member: Member, header: Any, kind: type, content: Any) -> Any:
    source = kind('memory', list(range(header.channels)), content)
    return Recording(member.name, [source], int(header.samplerate), header.frames, header.duration)


@dataclass
class _SpanSource(AudioSource):  # type: ignore[misc]
    def load_audio(self, offset: float = 0.0, duration: float | None = None, **_: Any) -> Any:
        with opened(self.source) as file:
            return soundfile_load(file, offset, duration)[0]
