# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Totals of bad and good utterances over all ranks, without a collective: no rank ever waits for another here."""

import itertools
import time
from collections import Counter
from hashlib import sha1

import torch

from nemo.collections.common.data.bad_samples.findings import STAGES, Sample, Tally

_SUMMED = [f'{kind} {stage}' for kind in ('good', 'skipped', 'bad') for stage in STAGES]
_SECONDS_BETWEEN_UPDATES = 1
_epochs = itertools.count()  # all ranks run the same epochs


class SharedCounts:
    """One epoch's counters in the process group's key-value store. The total 'skipped' counts a repeat once.

    Args:
        is_own: For each utterance that this rank has announced, whether it was the first to, and so counts it. With
            the same dict in every epoch, a rank announces an utterance once in a run.
    """

    def __init__(self, world_size: int, is_own: dict[Sample, bool] | None = None) -> None:
        self._is_own = {} if is_own is None else is_own
        self.totals: Counter[str] = Counter()
        self._prefix = f'nemo/bad_samples/{next(_epochs)}/' if world_size > 1 else None
        self._sent: Counter[str] = Counter()
        self._announced, self._updated_at = 0, 0.0

    def update(self, tally: Tally, at_once: bool = False) -> None:
        """Talks to the store when this rank has a new bad utterance, and otherwise once a second."""
        if self._prefix is None:
            self.totals = tally.counts + Counter(skipped=len(tally.skipped))
            return
        is_due = time.monotonic() > self._updated_at + _SECONDS_BETWEEN_UPDATES
        if not (at_once or is_due or len(tally.skipped) > self._announced):
            return
        new = tally.counts - self._sent
        new['distinct'] = 0
        for finding in itertools.islice(tally.skipped.values(), self._announced, None):
            if finding.sample not in self._is_own:
                digest = sha1(ascii(finding.sample).encode(), usedforsecurity=False).hexdigest()
                self._is_own[finding.sample] = self._add(digest, 1) == 1
            if self._is_own[finding.sample]:
                new.update(skipped=1, distinct=int(finding.counts))
        for name in (*_SUMMED, 'distinct', 'skipped'):
            if new[name] or name == 'skipped' or self.totals['skipped'] or tally.skipped:
                self.totals[name] = self._add(name, new[name])
        self._sent, self._announced, self._updated_at = tally.counts.copy(), len(tally.skipped), time.monotonic()

    def _add(self, name: str, amount: int) -> int:
        return torch.distributed.distributed_c10d._get_default_store().add(f'{self._prefix}{name}', amount)
