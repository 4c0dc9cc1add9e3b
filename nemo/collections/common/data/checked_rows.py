# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Checks a row that has several files, such as an input and a target, or speech and its context.

Such a dataset reads them at many places in its ``__getitem__``, so all of that method is watched. An error counts as
a bad sample only if a file is to blame for it.
"""

import functools
import os
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np
import soundfile
import torch
from torch.utils._pytree import tree_leaves

from nemo.collections.common.data.bad_samples import checks
from nemo.collections.common.data.bad_samples.checks import DecodingWatch, NotFiniteError, note_folder_if_present
from nemo.collections.common.data.bad_samples.counts import DECODED
from nemo.collections.common.data.bad_samples.policy import SampleGuard, Usually
from nemo.collections.common.data.checked_entries import longest_signal
from nemo.collections.common.manifest.durations import HOUR, header_seconds, is_usable_duration

__all__ = ['RowFiles', 'checked_row']


class RowFiles(NamedTuple):
    """What a dataset's ``_files_of(index)`` says of a row."""

    key: object  # in the screen's places
    own: Sequence[str]  # the audio that the offset and the duration describe
    others: Sequence[str] = ()  # further audio
    arrays: Sequence[str] = ()  # saved by NumPy or torch
    offset: float | None = None
    duration: float | None = None
    features: Callable[[], Sequence[str]] = tuple  # lists further arrays, after an error
    allows_infinity: bool = False  # in its arrays, which may be log-masks for the user's own code


class _Fault(NamedTuple):
    file: str
    cause: str
    error: Exception | None = None
    usually: Usually = Usually.FAILS


class _Refused(Exception):
    """Ends a read before it has begun."""


def checked_row(get_item: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """For the ``__getitem__`` of a ``ChecksEntries`` dataset with ``_files_of``. A row that is left out is None."""

    @functools.wraps(get_item)
    def get_checked(dataset: Any, index: Any) -> Any:
        if not dataset._is_checked:
            return get_item(dataset, index)
        screen, row = dataset.manifest_screen, dataset._files_of(index)
        guard = screen.sample_guard
        watch = _RowWatch(row, guard, screen.max_duration)
        item, fault = _read(functools.partial(get_item, dataset, index), watch, guard)
        if fault is None and row.arrays and not all(_is_sound(one, row) for one in tree_leaves(item)):
            fault = _unreadable(row)
        if fault is not None:
            if guard.rejects(screen.sample(row.key, fault.file), fault.cause, DECODED, fault.usually, fault.error):
                return None
            if fault.error is not None:
                raise fault.error
        if getattr(dataset, '_counts_good', True):
            guard.accepts(DECODED)
        for file in (*row.own, *row.others, *row.arrays):
            note_folder_if_present(file)
        if (signal := longest_signal(item)) is not None:
            vars(signal)['origin'] = guard.max_batch_mib, (*row.own, *row.arrays, '')[0]
        return item

    return get_checked


class _RowWatch(DecodingWatch):
    """Sees every read of audio in its block, and refuses one that is oversized."""

    follows_every_read = True

    def __init__(self, row: RowFiles, guard: SampleGuard, max_duration: float | None) -> None:
        super().__init__(0)
        self._row, self._guard, self._max_duration = row, guard, max_duration
        self._file, self._offset = '', 0.0
        self._refused: _Fault | None = None
        self._too_short: _Fault | None = None
        self._is_empty = False

    def __enter__(self) -> '_RowWatch':
        self.files_to_come, self.failed_attempt, self._refused, self._too_short = 0, None, None, None
        super().__enter__()
        return self

    def expect(self, source: Any, offset: float | None, seconds: float | None) -> None:
        self.files_to_come, self.failed_attempt = 1, None
        self._file, self._offset = str(source), offset or 0
        row = self._row
        listed = row.duration if is_usable_duration(row.duration) else None
        most = inf  # for an augmentor's files
        if self._file in row.own:
            most = self._guard.most_seconds(listed, self._max_duration)
        elif self._file in row.others:  # of which the row's duration says nothing
            most = max(HOUR, self._max_duration or self._guard.longest)
        wanted = seconds if seconds and seconds > 0 else inf
        # Only the header tells how much a read without an end would give.
        if wanted > most and (wanted := min(wanted, header_seconds(source, offset))) > most:
            self._refused = _Fault(self._file, checks.oversized(wanted, listed))
            raise _Refused

    def decoded(self, file: Any, samples: np.ndarray) -> None:
        super().decoded(file, samples)
        left = file.frames / file.samplerate - self._offset
        if left < self._guard.shortest and self._file in self._row.own and (fault := self._guard.length_fault(left)):
            self._too_short, self._is_empty = _Fault(self._file, fault[0], usually=fault[1]), left <= 0

    def fault(self, error: Exception | None) -> _Fault | None:
        """What is wrong with the row's files, if anything, once the block has ended with this error or none."""
        if error is None:  # these models' frames may be far shorter than a recogniser's
            return self._too_short if self._is_empty else None
        if self._too_short and not self.files_to_come:
            return self._too_short._replace(error=error)
        if not self.files_to_come:
            return _unreadable(self._row)
        error = self.failed_attempt or error
        if isinstance(error, NotFiniteError):
            return _Fault(self._file, checks.NOT_FINITE)
        return self._refused or _Fault(self._file, checks.read_fault(error, self._file, self._offset), error)


def _read(get_item: Callable[[], Any], watch: _RowWatch, guard: SampleGuard) -> tuple[Any, _Fault | None]:
    """The item and its fault. After a failed read it tries again, for as long as the machine may be to blame."""
    outcome: tuple[Any, _Fault | None] = None, None

    def attempt() -> None:
        nonlocal outcome
        outcome = None, None
        try:
            with watch:
                outcome = get_item(), watch.fault(None)
        except Exception as error:
            if (fault := watch.fault(error)) is None:
                raise  # the files are fine, so the code or a setting is at fault
            outcome = None, fault

    def again() -> None:
        attempt()
        if outcome[1] is not None and outcome[1].error is not None:
            raise outcome[1].error

    attempt()
    if (first := outcome[1]) is not None and first.error is not None:
        try:
            guard.retries.after(first.error, again, first.file)
        except Exception as error:
            if outcome[1] is None or error is not outcome[1].error:
                raise
    return outcome


def _is_sound(values: object, row: RowFiles) -> bool:
    if not isinstance(values, np.ndarray | torch.Tensor):
        return True
    tensor = torch.as_tensor(values)
    return not tensor.isnan().any() if row.allows_infinity else bool(tensor.isfinite().all())


def _unreadable(row: RowFiles) -> _Fault | None:
    """Finds a fault that was met outside the audio reader, in a header or in an array."""
    arrays = *row.arrays, *row.features()
    for file in (*row.own, *row.others, *arrays):
        offset = row.offset if file in row.own else None
        try:
            if file in arrays:
                is_numpys = os.path.splitext(file)[1] == '.npy'
                if not _is_sound(np.load(file) if is_numpys else torch.load(file, map_location='cpu'), row):
                    return _Fault(file, checks.NOT_FINITE)
            elif not header_seconds(file, offset) and offset:
                raise soundfile.SoundFileError("no audio is left")
        except Exception as error:
            return _Fault(file, checks.read_fault(error, file, offset), error)
    return None
