# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Checks a manifest's rows as they are loaded, and remembers where each one stood."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from typing import Any

import numpy as np

from nemo.collections.common.data.bad_samples.faults import header_seconds, text_fault
from nemo.collections.common.data.bad_samples.findings import LISTED, Sample
from nemo.collections.common.data.bad_samples.guard import Usually, guard_of_new_data
from nemo.collections.common.data.bad_samples.machine_faults import note_folder_if_present
from nemo.collections.common.parts.preprocessing.manifest import item_iter
from nemo.collections.common.parts.preprocessing.manifest_rows import is_usable_duration


class ManifestScreen:
    """Belongs to one plain or tarred data set. A tarred one learns an unusable duration when it meets the member."""

    def __init__(self, min_duration: float | None, max_duration: float | None, tarred: bool = False) -> None:
        self.sample_guard = guard_of_new_data()
        self.sample_guard.has_max_duration |= max_duration is not None
        self._least = -inf if min_duration is None else min_duration
        self._most = inf if max_duration is None else max_duration
        self.is_tarred = tarred
        # Each run of rows on consecutive lines: its first id, that row's line, and its manifest.
        self._ids, self._lines = array('q'), array('q')
        self._manifests: list[str] = []
        self._place = '', 0
        self.shard_numbers: dict[tuple[str, Any], int] = {}  # by manifest and shard_id
        self.shard_of_row = array('i')
        self.shard_of_entry: Any = None  # for a reader that doesn't use `items` to set
        self._place_of: Callable[[int], tuple[Any, int]] = self._noted_place
        self._good = self._bad = 0

    @property
    def has_limits(self) -> bool:
        """Whether a duration has to be known."""
        guard = self.sample_guard
        return guard.on_bad_sample != 'off' and (self._least > 0 or min(self._most, guard.longest) < inf)

    def items(self, manifests: Any, parse_func: Callable[..., Any] | None = None) -> Iterator[dict[str, Any]]:
        """Stands in for ``item_iter``."""
        with self.screening(self._noted_place):
            for item in item_iter(manifests, parse_func, on_row=self._note_place):
                if self.is_tarred:
                    self.shard_of_row.append(self.shard_number(self._place[0], item.get('shard_id')))
                if self.passes(item):
                    yield item

    @contextmanager
    def screening(self, place_of: Callable[[int], tuple[Any, int]]) -> Iterator[None]:
        """Surrounds the reading of all rows. ``place_of`` gives the manifest and line for a row's id."""
        guard, self._place_of, self._good, self._bad = self.sample_guard, place_of, 0, 0
        with guard.judging_at_the_end():
            yield
            guard.accepts(LISTED, self._good)
        if self._bad and not self._good and guard.ledger.tally.skipped:
            raise guard.ledger.tally.error()

    def passes(self, item: dict[str, Any]) -> bool:
        """Checks and counts a row, and mends its duration if that is unusable."""
        passed = self._passes(item)
        self._good, self._bad = self._good + passed, self._bad + (not passed)
        return passed

    def count_passed(self, rows: int) -> None:
        """For rows that are known to have text, and a usable duration that isn't too long."""
        self._good += rows

    def shard_number(self, manifest: Any, shard_id: Any) -> int:
        """Numbers the shards of all manifests in one series."""
        return self.shard_numbers.setdefault((manifest, str(shard_id)), len(self.shard_numbers))

    def shards_of(self, collection: Any) -> Any:
        """The shard number of each entry."""
        if self.shard_of_entry is not None:
            return self.shard_of_entry
        return np.array(self.shard_of_row, dtype=np.int32)[[entry.id for entry in collection]]

    def note_unparsed(self, row_id: int, audio_file: Any) -> None:
        """For a row that the collection leaves out."""
        sample = self.sample(row_id, audio_file)
        self.sample_guard.rejects(sample, "the transcript can't be normalised", LISTED, Usually.SKIPPED)

    def sample(self, row_id: int, audio_file: Any) -> Sample:
        """Where a row stood."""
        manifest, line = self._place_of(row_id)
        return Sample(str(manifest), line, str(audio_file))

    def admits(self, seconds: float, row_id: int, audio_file: Any, stage: str) -> bool:
        """Whether audio of this length may be decoded."""
        if not self._least <= seconds <= self._most:
            return False
        guard = self.sample_guard
        fault = guard.length_fault(seconds) if seconds > guard.longest else None
        return fault is None or not guard.rejects(self.sample(row_id, audio_file), fault[0], stage, fault[1])

    def _note_place(self, row_id: int, manifest: str, line: int) -> None:
        if (manifest, line - 1) != self._place:
            self._ids.append(row_id)
            self._lines.append(line)
            self._manifests.append(str(manifest))
        self._place = manifest, line

    def _noted_place(self, row_id: int) -> tuple[Any, int]:
        run = bisect_right(self._ids, row_id) - 1
        return self._manifests[run], self._lines[run] + row_id - self._ids[run]

    def _passes(self, item: dict[str, Any]) -> bool:
        """A row outside the duration limits passes, for the collection to filter and count."""
        guard, audio = self.sample_guard, item['audio_file']
        if guard.on_bad_sample == 'off':
            return True
        if not self._good and not self.is_tarred:
            note_folder_if_present(audio)
        if not is_usable_duration(item['duration']):
            # Featurizers take 0 for the whole file. It stays wherever min_duration would not filter it out.
            keeps_zero = item['duration'] == 0 and self._least <= 0 and not self.is_tarred
            item['duration'] = 0 if keeps_zero else None
            if self.has_limits and not self.is_tarred:
                # The row stays, to be judged when it is read: the file may be back by then, or be a store's key.
                with suppress(Exception):
                    item['duration'] = header_seconds(audio, item['offset'])
        seconds = item['duration']
        if seconds is not None and not self._least <= seconds <= self._most:
            return True
        if item['token_labels'] is None and guard.is_active and (fault := text_fault(item['text'])):
            return not guard.rejects(self.sample(item['id'], audio), fault, LISTED)
        return seconds is None or self.admits(seconds, item['id'], audio, LISTED)
