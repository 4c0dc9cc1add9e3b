# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Keeps a loader's findings and counts, and warns of them."""

import os
import time
from collections import Counter
from math import inf

from nemo.collections.common.data.bad_samples.digest_set import DigestSet
from nemo.collections.common.data.bad_samples.findings import Finding, Sample, Tally
from nemo.collections.common.data.bad_samples.journal import Journal
from nemo.utils import logging, logging_mode

_FIRST_WARNINGS, _SECONDS_BETWEEN_LATER = 10, 60
_pid = os.getpid()  # kept here, since asking for each utterance is a measurable part of the guards' cost
if hasattr(os, 'register_at_fork'):
    os.register_at_fork(after_in_child=lambda: globals().update(_pid=os.getpid()))


class Ledger:
    """Each process keeps its own, until a Trainer calls ``listen()``. From then on all copies report to that rank."""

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
        """To be called before the workers start."""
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
