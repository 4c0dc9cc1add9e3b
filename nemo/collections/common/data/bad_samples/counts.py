# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Records bad utterances, carries them from DataLoader workers to their rank, and tells a few from a wrong mount."""

import json
import os
import sys
import tempfile
import time
import weakref
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from math import inf
from typing import IO, Any, NamedTuple

import numpy as np

from nemo.utils import logging, logging_mode

__all__ = [
    'DECODED',
    'FEW',
    'LISTED',
    'STAGES',
    'BadSampleError',
    'DigestSet',
    'Finding',
    'Journal',
    'Ledger',
    'Sample',
    'Tally',
]


if sys.platform != 'win32':
    import fcntl


# Rows are listed far ahead of being decoded, so each stage has its own share of bad ones.
LISTED, DECODED = STAGES = 'listed', 'decoded'
FEW = 100
_EMPTIED_AT = 2**16
_FEWEST_MERGED = 256
_FIRST_WARNINGS, _SECONDS_BETWEEN_LATER = 10, 60
_pid = os.getpid()  # kept here, since asking for each utterance is a measurable part of the guards' cost
if hasattr(os, 'register_at_fork'):
    os.register_at_fork(after_in_child=lambda: globals().update(_pid=os.getpid()))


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
        """Counts a finding, if its utterance was skipped."""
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


class Journal:
    """A temporary file that any process with a copy of this object appends to. Only its creator reads it."""

    def __init__(self) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix='nemo-samples-')
        os.close(descriptor)
        self._creator, self._position = (os.getpid(), id(self)), 0
        weakref.finalize(self, _remove, self._path, os.getpid())

    @property
    def is_original(self) -> bool:
        """False for a copy, in this process or another."""
        return self._creator == (os.getpid(), id(self))

    def write(self, records: list[Any]) -> bool:
        """One write in append mode, so that those of several workers don't mix. False if the disk is full."""
        data = ''.join(json.dumps(record) + '\n' for record in records).encode()
        with suppress(OSError), open(self._path, 'ab', buffering=0) as file:
            _lock(file, exclusive=False)
            return file.write(data) == len(data)
        return False

    def read_new(self) -> list[Any]:
        """The records since the last call. The file is emptied now and then, while no process writes."""
        try:
            if os.path.getsize(self._path) == self._position:
                return []
            with open(self._path, 'r+b', buffering=0) as file:
                is_emptied = self._position > _EMPTIED_AT and _lock(file, exclusive=True)
                file.seek(self._position)
                whole_lines = file.readall().split(b'\n')[:-1]
                if is_emptied:
                    file.truncate(0)
                    fcntl.flock(file, fcntl.LOCK_UN)  # closing wouldn't do, if another thread has just forked
        except FileNotFoundError:  # old temporary files were cleared; the next write starts a new one
            self._position = 0
            return []
        self._position = 0 if is_emptied else self._position + sum(len(line) + 1 for line in whole_lines)
        records = []
        for line in whole_lines:
            with suppress(ValueError):  # a write that was cut short, of which its writer has warned
                records.append(json.loads(line))
        return records


def _lock(file: IO[bytes], exclusive: bool) -> bool:
    """Writers share the lock. The reader never waits for it."""
    if sys.platform != 'win32':
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
            return True
    return False


def _remove(path: str, creator: int) -> None:
    if os.getpid() == creator:
        with suppress(OSError):
            os.remove(path)


class DigestSet:
    """Remembers a tuple by a 64-bit digest, since every row of a manifest may be a finding."""

    def __init__(self) -> None:
        self._sorted = array('q')
        self._recent: set[int] = set()

    def __len__(self) -> int:
        return len(self._sorted) + len(self._recent)

    def add(self, key: tuple[object, ...]) -> bool:
        """Adds a key, and says whether it is new."""
        digest = int.from_bytes(blake2b(ascii(key).encode(), digest_size=8).digest(), 'little', signed=True)
        at = bisect_left(self._sorted, digest)
        if digest in self._recent or (at < len(self._sorted) and self._sorted[at] == digest):
            return False
        self._recent.add(digest)
        if len(self._recent) > max(_FEWEST_MERGED, len(self._sorted) // 16):
            merged = self._sorted + array('q', self._recent)
            np.frombuffer(merged, np.int64).sort()
            self._sorted, self._recent = merged, set()
        return True


class Ledger:
    """A loader's findings and counts. After a Trainer calls ``listen()``, the copies in workers report to its rank."""

    def __init__(self) -> None:
        self.tally = Tally()
        self._when_built = Tally()
        self._journal: Journal | None = None
        self._known = DigestSet()
        self._fresh: list[Finding] = []
        self._warned_at = -inf
        self._unsent: Counter[str] = Counter()
        self._sender, self._sent = os.getpid(), 0

    @property
    def has_listener(self) -> bool:
        """Whether a Trainer judges the totals."""
        return self._journal is not None

    def listen(self) -> None:
        """Has all later copies of the ledger report to this process. Call it before the workers start."""
        if self._journal is None:
            self._when_built = Tally.of_all([self.tally])
        if self._journal is None or not self._journal.is_original:
            self._journal = Journal()

    def count_good(self, stage: str, count: int = 1) -> None:
        """Sent in ever larger lumps, and with each finding: the count matters only where there are some."""
        if self._journal is None:
            self.tally.counts[f'good {stage}'] += count
            return
        if self._sender != _pid:
            self._forget_parents_counts()
        self._unsent[stage] = unsent = self._unsent[stage] + count
        if unsent > 1024 or unsent > self._sent // 16:
            self._send(self._journal, [])

    def add(self, finding: Finding) -> None:
        """Records a fault."""
        if self._journal is None:
            self._take(finding)
        # A suspect counts for nothing, so a worker needn't send one that it, or the rank before it, has met.
        elif finding.skipped or self._journal.is_original or self._known.add((*finding.sample, False)):
            self._forget_parents_counts()
            self._send(self._journal, [finding])

    def collect(self) -> list[Finding]:
        """In the listening rank: brings ``tally`` up to date, and returns the findings that are new."""
        for record in self._journal.read_new() if self._journal else ():
            if isinstance(record, dict):
                self.tally.counts.update({f'good {stage}': count for stage, count in record.items()})
            else:
                self._take(Finding(Sample(*record[0]), *record[1:]))
        fresh, self._fresh = self._fresh, []
        return fresh

    def start_new_pass(self) -> None:
        """What was left out when the loader was built is missing from every pass."""
        self.tally = Tally.of_all([self._when_built])

    def _forget_parents_counts(self) -> None:
        if self._sender != os.getpid():
            self._sender, self._sent, self._unsent = os.getpid(), 0, Counter()

    def _send(self, journal: Journal, findings: list[Finding]) -> None:
        unsent, self._unsent = self._unsent, Counter()
        self._sent += unsent.total()
        if not journal.write([unsent, *findings]):
            logging.warning(
                "The temporary folder can't be written to, so bad samples are neither listed nor counted.",
                mode=logging_mode.ONCE,
            )
            for finding in findings:
                self._take(finding)

    def _take(self, finding: Finding) -> None:
        self.tally.add(finding)
        if not self._known.add((*finding.sample, finding.skipped)):
            return
        self._fresh.append(finding)
        if len(self._known) <= _FIRST_WARNINGS or time.monotonic() > self._warned_at + _SECONDS_BETWEEN_LATER:
            self._warned_at = time.monotonic()
            total = f" That makes {len(self._known)}; at most one a minute is shown from here on."
            logging.warning(
                f"{'Skipping' if finding.skipped else 'Using the suspect'} {finding}."
                + total * (len(self._known) >= _FIRST_WARNINGS)
            )
