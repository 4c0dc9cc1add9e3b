# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Checks the utterances of a plain or tarred dataset, as its rows are listed and as their audio is read.

A bad one is left out on the far side of the user's code, which was written for items that are never None.
"""

import functools
import re
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from nemo.collections.common.data.bad_samples import checks
from nemo.collections.common.data.bad_samples.checks import (
    DecodingWatch,
    NotFiniteError,
    found_at,
    note_folder_if_present,
    place_of,
    text_fault,
)
from nemo.collections.common.data.bad_samples.counts import DECODED, LISTED, BadSampleError, Sample
from nemo.collections.common.data.bad_samples.policy import Usually, check_padding, guard_of_new_data
from nemo.collections.common.data.lhotse.row_audio import ROUNDING_SECONDS
from nemo.collections.common.manifest.durations import HOUR, DurationGuard, is_usable_duration
from nemo.collections.common.parts.preprocessing.manifest import item_iter

__all__ = [
    'CollatesUsable',
    'ManifestScreen',
    'guarded_audio',
    'is_users_code',
    'refuse_oversized',
    'skip_outside_overrides',
]


_TEXT_KEY = re.compile(r'"(text|text_filepath|normalized_text)"\s*:')
_ITEM_METHODS = ('__getitem__', '_process_sample', '_build_sample')
# The user's overrides and wrappers stand between the outermost getter and the one that checks.
_is_inside_a_getter: ContextVar[bool] = ContextVar('_is_inside_a_getter', default=False)


class ManifestScreen(DurationGuard):
    """Extends a dataset's duration limits with the other checks of its rows, and remembers where each one stood."""

    def __init__(self, min_duration: float | None, max_duration: float | None, tarred: bool = False) -> None:
        super().__init__(min_duration, max_duration, tarred)
        self.sample_guard = guard_of_new_data()
        self.sample_guard.has_max_duration |= max_duration is not None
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

    def remark_on(self, item: dict[str, Any], listed: object, row: str) -> None:
        """For a row that has passed. ``listed`` is the duration that its text, ``row``, gives."""
        if item['text'] == '' and item['token_labels'] is None and not _TEXT_KEY.search(row):
            self.sample_guard.remarks(self.sample(item['id'], item['audio_file']), checks.NO_TEXT)
        if item['offset'] and not is_usable_duration(listed):
            self.sample_guard.remarks(self.sample(item['id'], item['audio_file']), checks.OPEN_ENDED)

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

    def _admits_entry(self, seconds: float, entry: Any) -> bool:
        return self.admits(seconds, entry.id, entry.audio_file, DECODED)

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
            self.mend(item)
        seconds = item['duration']
        if seconds is not None and not self._least <= seconds <= self._most:
            return True
        if item['token_labels'] is None and guard.is_active and (fault := text_fault(item['text'])):
            return not guard.rejects(self.sample(item['id'], audio), fault, LISTED)
        return seconds is None or self.admits(seconds, item['id'], audio, LISTED)


def guarded_audio(dataset: Any, entry: Any, source: Any, **options: Any) -> Any:
    """What the data set's featurizer makes of the source, or None if the utterance is left out."""
    screen, featurizer = dataset.manifest_screen, dataset.featurizer
    if screen is None:
        return featurizer.process(source, **options)
    if not (entry.duration and entry.duration <= HOUR) and not screen.may_decode(entry, source):
        return None
    if not screen.sample_guard.is_active:
        return featurizer.process(source, **options)

    watch = DecodingWatch(len(source) if isinstance(source, list) else 1)
    try:
        with watch:
            audio = featurizer.process(source, **options)
    except Exception as error:
        audio = error
    if isinstance(audio, Exception):
        return _after_an_error(dataset, entry, source, options, audio, watch)
    note_folder_if_present(source)
    return _checked(dataset, entry, audio, watch)


class _Skipped(Exception):
    """Passes through the overrides and wrappers between the check and the outermost call."""


def skip_outside_overrides(dataset_class: type) -> None:
    """Has the class's item getters, also a mixin's, give None for a skipped utterance only in the outermost call."""
    for name in _ITEM_METHODS:
        method = getattr(dataset_class, name, None)
        if method not in (None, Dataset.__getitem__) and not hasattr(method, 'skips_outside'):
            setattr(dataset_class, name, _skipping_outside(name, method))


def _skipping_outside(name: str, method: Any) -> Callable[..., Any]:
    is_nemos = not is_users_code(method)

    @functools.wraps(method)
    def get(dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if name == '__getitem__' and args and _is_a_batch(args[0]):
            token = _is_inside_a_getter.set(False)  # each item is left out by itself
            try:
                items = method(dataset, *args, **kwargs)
            finally:
                _is_inside_a_getter.reset(token)
            return [item for item in items if item is not None] if isinstance(items, list) else items
        if not _is_inside_a_getter.get():
            return _outermost(method, dataset, *args, **kwargs)
        if (item := method(dataset, *args, **kwargs)) is None and is_nemos:
            raise _Skipped
        return item

    vars(get)['skips_outside'] = True
    return get


def _outermost(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    token = _is_inside_a_getter.set(True)
    try:
        return method(*args, **kwargs)
    except _Skipped:
        return None
    finally:
        _is_inside_a_getter.reset(token)


def _is_a_batch(index: object) -> bool:
    return not isinstance(index, int | str | tuple) and isinstance(index, Iterable)


def is_users_code(code: object) -> bool:
    """Whether a class or function comes from outside NeMo."""
    return not str(getattr(code, '__module__', '')).startswith('nemo.')


class CollatesUsable:
    """A dataset in which a skipped utterance is None, and so is a batch of nothing else."""

    manifest_screen: ManifestScreen | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        skip_outside_overrides(cls)

    def collate_fn(self, batch: Any) -> Any:
        """Leaves out the skipped ones. A bucket's batch is a list inside a list."""
        usable = [item for item in batch if item is not None and not (isinstance(item, list) and not item)]
        return super().collate_fn(usable) if usable else None  # type: ignore[misc]

    vars(collate_fn)['drops_skipped'] = True


def refuse_oversized(signals: Iterable[Any]) -> None:
    """Raises before a batch is padded past its data set's ``max_batch_mib``."""
    signals = [signal for signal in signals if isinstance(signal, torch.Tensor)]
    origin = getattr(longest := max(signals, key=torch.numel, default=None), 'origin', None)
    if origin is not None and longest is not None:
        limit, audio_file = origin
        check_padding(len(signals), longest.numel(), limit, lambda: repr(audio_file))


def _after_an_error(
    dataset: Any, entry: Any, source: Any, options: dict[str, Any], failure: Exception, watch: DecodingWatch
) -> Any:
    """Reads again if the fault may be the machine's, and otherwise finds what to blame."""
    screen, place = dataset.manifest_screen, source
    if isinstance(source, str):
        place = place_of(source, screen.sample(entry.id, source).manifest)

    def decode() -> Any:
        nonlocal watch
        found = found_at(place, source)
        if not screen.may_decode(entry, found):  # whose header may not have been there before
            return None
        if hasattr(found, 'seek'):
            found.seek(0)
        with DecodingWatch(len(source) if isinstance(source, list) else 1) as watch:
            return dataset.featurizer.process(found, **options)

    try:
        if isinstance(failure, NotFiniteError) or not watch.files_to_come:
            raise failure  # and no retry, in which an augmentor's next draw could hide it
        audio = screen.sample_guard.retries.after(failure, decode, place[0] if isinstance(place, list) else place)
    except BadSampleError:
        raise
    except NotFiniteError:
        return _reject(screen, entry, checks.NOT_FINITE)
    except Exception as error:
        if watch.seconds is not None and (fault := screen.sample_guard.length_fault(watch.seconds)):
            return _reject(screen, entry, fault[0], error)
        if not watch.files_to_come:
            raise  # the file was read, so an augmentor or a setting is at fault
        return _reject(screen, entry, checks.read_fault(error, source, entry.offset), error)
    return None if audio is None else _checked(dataset, entry, audio, watch)


def _checked(dataset: Any, entry: Any, audio: Any, watch: DecodingWatch) -> Any:
    screen, featurizer, decoded = dataset.manifest_screen, dataset.featurizer, watch.seconds
    if getattr(getattr(featurizer, 'augmentor', None), '_pipeline', None) and not checks.is_finite(audio):
        return _reject(screen, entry, f"after augmentation, {checks.NOT_FINITE}")
    if decoded is None:  # by a featurizer of the user's
        return audio
    guard = screen.sample_guard
    seconds = audio.shape[0] / featurizer.sample_rate if featurizer.sample_rate else decoded
    if seconds < guard.shortest and (fault := guard.length_fault(seconds)):
        if guard.rejects(screen.sample(entry.id, entry.audio_file), fault[0], DECODED, fault[1]):
            return None
    elif entry.duration is not None and decoded + ROUNDING_SECONDS < entry.duration:
        guard.suspects(screen.sample(entry.id, entry.audio_file), checks.shortfall(decoded, entry.duration), DECODED)
    elif cause := guard.alignment_fault(entry.text_tokens, seconds):
        guard.suspects(screen.sample(entry.id, entry.audio_file), cause, DECODED)
    guard.accepts(DECODED)
    vars(audio)['origin'] = guard.max_batch_mib, entry.audio_file
    return audio


def _reject(screen: ManifestScreen, entry: Any, cause: str, error: Exception | None = None) -> Any:
    screen.sample_guard.rejects(screen.sample(entry.id, entry.audio_file), cause, DECODED, error=error)
    return None
