# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Makes the cut of a plain manifest's row, or says why there is none."""

from typing import Any

from lhotse import Recording

from nemo.collections.common.data.bad_samples import faults
from nemo.collections.common.data.bad_samples.findings import LISTED
from nemo.collections.common.data.bad_samples.guard import Usually
from nemo.collections.common.data.bad_samples.machine_faults import found_at, place_of
from nemo.collections.common.data.lhotse.cut_screen import RowScreen, sample_of_row
from nemo.collections.common.data.lhotse.decoders import refuse_missing_decoder
from nemo.collections.common.data.lhotse.manifest_source import Row
from nemo.collections.common.data.lhotse.row_audio import ROUNDING_SECONDS
from nemo.collections.common.parts.preprocessing.manifest_rows import is_usable_duration


def cut_of_row(reader: Any, row: Row, audio_path: str, offset: Any, duration: Any, sampling_rate: Any) -> Any:
    """What the reader's ``_create_cut`` gives, with an unusable duration taken from the header. None if skipped."""
    screen: RowScreen = reader.row_screen
    guard, sample = screen.sample_guard, sample_of_row(row, audio_path)
    if screen.rejects_text(row, audio_path, reader.text_field):
        return None
    if reader.metadata_only:
        return reader._create_cut(audio_path=audio_path, offset=offset, duration=duration, sampling_rate=sampling_rate)

    listed, place = duration, place_of(audio_path, row.manifest) if guard.is_active else audio_path
    needs_header = not is_usable_duration(duration) and (sampling_rate is None or '://' not in audio_path)
    if needs_header:
        listed = sampling_rate = None

    def create() -> Any:
        path, seconds = found_at(place, audio_path), listed
        if needs_header and offset is not None:
            seconds = Recording.from_file(path).duration - offset
        return reader._create_cut(audio_path=path, offset=offset, duration=seconds, sampling_rate=sampling_rate)

    try:
        cut = guard.retries.read(create, place) if sampling_rate is None else create()
    except Exception as error:
        if guard.is_active:
            refuse_missing_decoder('file', audio_path)
        guard.rejects(sample, faults.read_fault(error, audio_path, offset), LISTED, error=error)
        return None
    if offset and cut.duration <= 0:
        guard.rejects(sample, faults.past_the_end(offset, cut.recording.duration), LISTED, Usually.SKIPPED)
        return None
    note_shortfall(screen, row, audio_path, cut.duration, listed)
    return cut


def note_shortfall(screen: RowScreen, row: Row, audio: str, seconds: float, listed: float | None) -> None:
    """Names audio that ends early, unless it will be left out anyway."""
    guard = screen.sample_guard
    if listed and guard.shortest <= seconds < listed - ROUNDING_SECONDS and seconds <= screen.surely_too_long:
        guard.suspects(sample_of_row(row, audio), faults.shortfall(seconds, listed), LISTED)
