# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What is known of one bad utterance, and the totals that tell a few bad files from a wrong mount."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

# Rows are listed far ahead of being decoded, so each stage has its own share of bad ones.
LISTED, DECODED = STAGES = 'listed', 'decoded'
FEW = 100


class BadSampleError(RuntimeError):
    """An utterance can't be used and may not be skipped, or too many have been."""


class Sample(NamedTuple):
    """Where an utterance comes from. Cuts of a Lhotse manifest have no line."""

    manifest: str | None
    line: int | None
    audio_filepath: str

    def __str__(self) -> str:
        origin = f" (manifest {self.manifest!r}, line {self.line})" if self.manifest else ""
        return f"{self.audio_filepath!r}{origin}"


class Finding(NamedTuple):
    """A fault, and what became of the utterance."""

    sample: Sample
    cause: str
    skipped: bool
    stage: str
    counts: bool  # toward max_bad_fraction

    def __str__(self) -> str:
        return f"{self.sample}: {self.cause}"


@dataclass
class Tally:
    """One pass over a data set. ``counts`` has 'good', 'skipped' and 'bad' for each stage, and 'distinct' bad ones."""

    counts: Counter[str] = field(default_factory=Counter)
    skipped: dict[Sample, Finding] = field(default_factory=dict)

    def add(self, finding: Finding) -> None:
        """Counts it, if it was skipped."""
        if finding.skipped:
            self.counts[f'skipped {finding.stage}'] += 1
            self.counts[f'bad {finding.stage}'] += finding.counts
            self.counts['distinct'] += finding.counts and finding.sample not in self.skipped
            self.skipped.setdefault(finding.sample, finding)

    @classmethod
    def of_all(cls, tallies: Iterable['Tally']) -> 'Tally':
        """Their sum, in which an utterance that several have skipped is still one."""
        total = cls()
        for tally in tallies:
            total.counts.update(tally.counts)
            total.skipped.update(tally.skipped)
        total.counts['distinct'] = sum(finding.counts for finding in total.skipped.values())
        return total

    def stop_if_too_bad(
        self, limit: float, counts: Mapping[str, int] | None = None, size: Callable[[], int] = lambda: 0
    ) -> None:
        """Judges by its own counts, or by those of all ranks. ``size`` gives the set's utterances, or 0 if unknown."""
        counts = Counter(counts or self.counts)
        good_share = 1.0
        for stage in STAGES:
            good_share *= 1 - counts[f'bad {stage}'] / max(1, counts[f'good {stage}'] + counts[f'skipped {stage}'])
        if counts['distinct'] > FEW and 1 - good_share > limit + 1e-9 and counts['distinct'] > limit * size():
            raise self.error(
                f"{counts['distinct']} utterances are bad, which is {1 - good_share:.1%} of those read and more than "
                f"max_bad_fraction={limit}. Raise that key only if this is expected."
            )

    def error(self, verdict: str = "No utterance is usable.") -> BadSampleError:
        """The verdict, with the commonest causes."""
        examples: dict[str, list[Finding]] = {}
        for finding in self.skipped.values():
            examples.setdefault(' '.join(finding.cause.split()[:3]), []).append(finding)
        commonest = sorted(examples.values(), key=len, reverse=True)[:5]
        lines = ''.join(f"\n  {len(group)} like {group[0]}" for group in commonest)
        return BadSampleError(f"{verdict} Check that the data is mounted where its manifest says.{lines}")
