# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What one piece of work has found."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nemo.collections.common.data.bad_samples.checks import NO_TEXT, OPEN_ENDED
from nemo.collections.common.data.bad_samples.counts import Finding, Sample, Tally

__all__ = ['BIN_STARTS', 'SKIPPED', 'STOPS', 'USED', 'Fault', 'Place', 'Results', 'TarredRow', 'sample_at']


# What training does about a fault.
SKIPPED, USED, STOPS = 'skipped', 'used', 'stops'
BIN_STARTS = (0, 0.5, 1, 2, 4, 6, 8, 10, 15, 20, 30, 40, 60, 120, 600, 3600)


class Place(NamedTuple):
    """A row's number in its manifest, from 1, and its line. The rows of a JSON array may share a line."""

    row: int
    line: int


class Fault(NamedTuple):
    """Without a place, ``file`` is a tar file or a whole manifest."""

    file: str
    place: Place | None
    audio_filepath: str | None
    action: str
    cause: str


class TarredRow(NamedTuple):
    """A row that waits for its member. It has no entry if training would leave it out before that."""

    key: str
    manifest: str
    place: Place
    shard_id: str | None
    entry: Any


def sample_at(manifest: str, place: Any, audio_file: Any) -> Sample:
    """The guard hands a sample back untouched, so its line can be a whole place."""
    return Sample(manifest, place, str(audio_file))


@dataclass
class Results:
    """Also stands in for the guard's ledger."""

    faults: list[Fault] = field(default_factory=list)
    remarks: list[Fault] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    rows: Counter[str] = field(default_factory=Counter)
    utterances_by_bin: Counter[int] = field(default_factory=Counter)
    milliseconds_by_bin: Counter[int] = field(default_factory=Counter)
    token_rates: list[tuple[str, Place, str, float]] = field(default_factory=list)
    waiting: list[TarredRow] = field(default_factory=list)
    met: list[tuple[str, Place]] = field(default_factory=list)

    has_listener = True  # so that the guard leaves the totals to be judged at the end

    def add(self, finding: Finding) -> None:
        """Called by the guard."""
        self.tally.add(finding)
        self.add_fault(finding.sample, SKIPPED if finding.skipped else USED, finding.cause)
        if finding.cause in (NO_TEXT, OPEN_ENDED):
            self.remarks.append(self.faults.pop())

    def count_good(self, stage: str, count: int = 1) -> None:
        """Called by the guard."""
        self.tally.counts[f'good {stage}'] += count

    def add_fault(self, sample: Sample, action: str, cause: str) -> None:
        """For a fault that no guard handles."""
        place: Any = sample.line
        self.faults.append(Fault(str(sample.manifest), place, sample.audio_filepath or None, action, cause))

    def add_utterance(self, seconds: float) -> None:
        """For one without a fault."""
        position = bisect_right(BIN_STARTS, seconds) - 1
        self.utterances_by_bin[position] += 1
        self.milliseconds_by_bin[position] += round(1000 * seconds)
