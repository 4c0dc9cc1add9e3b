# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Checks cuts on their way into a Lhotse sampler, where no audio has been decoded yet."""

from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any

from lhotse import CutSet, lazy
from lhotse.cut import Cut, MixedCut
from lhotse.serialization import open_best

from nemo.collections.common.data.bad_samples.faults import text_fault
from nemo.collections.common.data.bad_samples.findings import LISTED, Sample
from nemo.collections.common.data.bad_samples.guard import SampleGuard, guard_of_new_data
from nemo.collections.common.data.bad_samples.io_retries import RetryingStream
from nemo.collections.common.data.bad_samples.machine_faults import note_folder_if_present
from nemo.collections.common.data.lhotse.empty_passes import CheckedPasses
from nemo.collections.common.data.lhotse.manifest_source import ManifestSource, Row
from nemo.collections.common.data.lhotse.pipeline import stages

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
        """A row without the key is unlabelled, which is no fault."""
        guard, text = self.sample_guard, row.get(text_field, '')
        if not (guard.reads_text and guard.is_active and (cause := text_fault(text))):
            return False
        if text is None:
            guard.suspects(sample_of_row(row, audio), "the transcript is null, and is taken to be empty", LISTED)
            return False
        return bool(guard.rejects(sample_of_row(row, audio), cause, LISTED))

    def origin(self, row: Row) -> dict[str, Any]:
        """Custom fields by which a fault that shows later is traced to its row."""
        return {'manifest_origin': row.manifest, 'manifest_line': row.line} if self.sample_guard.is_active else {}


class LengthScreen:
    """A filter that takes out bad lengths, and leaves those outside the config's limits to the duration filter."""

    def __init__(self, cuts: CutSet, config: Any, reads_text: bool) -> None:
        """Also hands the guard to the readers behind ``cuts``."""
        self.sample_guard = guard_of_new_data()
        self._least, self._most = config.min_duration or 0, inf if config.max_duration is None else config.max_duration
        self.sample_guard.refuse_other_settings(config)
        self.sample_guard.reads_text |= reads_text
        self._has_windows = config.cut_into_windows_duration is not None

        chain = list(stages(cuts))
        shrinks_by = _FASTEST_PERTURBATION if config.perturb_speed else 1
        if self._has_windows or config.truncate_duration is not None or not all(map(_keeps_durations, chain)):
            shrinks_by = inf
        guard = self.sample_guard
        for stage in chain:
            if hasattr(type(stage), 'row_screen'):
                stage.row_screen = RowScreen(guard, self._most, shrinks_by)
            elif guard.on_bad_sample == 'off':
                continue
            elif isinstance(stage, ManifestSource):
                note_folder_if_present(str(stage.path))
                stage.opener = partial(_open_manifest, guard)
            elif isinstance(stage, lazy.LazyRepeater) and stage.times is None:
                stage.iterator = CheckedPasses(stage.iterator, guard)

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


def sample_of_cut(cut: Any) -> Sample:
    """Where a cut came from. Of a mix, its first recording."""
    while isinstance(cut, MixedCut):
        cut = cut.first_non_padding_cut
    recording, custom = getattr(cut, 'recording', None), cut.custom or {}
    source = recording.sources[0].source if recording and recording.sources else None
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
