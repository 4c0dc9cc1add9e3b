# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Checks cuts whose dataset loads custom fields, such as a target recording, a context or codes."""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import soundfile
import torch
from lhotse import CutSet, Recording
from lhotse.array import Array, TemporalArray
from lhotse.cut import Cut

from nemo.collections.common.data.bad_samples import checks
from nemo.collections.common.data.bad_samples.counts import DECODED, Sample
from nemo.collections.common.data.bad_samples.policy import SampleGuard, Usually, check_padding
from nemo.collections.common.data.lhotse.checked_audio import (
    DROPPED_BY_LHOTSE,
    audio_fault,
    usual_action,
    without_cuts,
)
from nemo.collections.common.data.lhotse.checked_cuts import sample_of_cut, source_of
from nemo.collections.common.manifest.durations import header_seconds

__all__ = ['CutParts', 'checked_fields', 'stretch_of']


_READ_ERRORS = OSError, soundfile.SoundFileError, *DROPPED_BY_LHOTSE


class CutParts(NamedTuple):
    """What a dataset's ``_parts_of(cut)`` says that it loads."""

    fields: list[Cut]  # a cut for each stretch of a custom recording
    arrays: list[Array | TemporalArray]
    tolerated: list[Cut]  # cuts that Lhotse drops if they fail
    padded: Sequence[Cut]  # those of all these that enter the batch whole


def stretch_of(recording: Recording, cut: Cut | None = None) -> Cut:
    """A custom recording as a cut: all of it, or the part that is aligned with another cut."""
    whole = recording.to_cut()
    if cut is not None:
        whole.start, whole.duration = cut.start, cut.duration
    return whole


def checked_fields(get_batch: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """For ``__getitem__``. Cuts are decoded one by one only after a batch has gone wrong. None if all are bad."""

    @functools.wraps(get_batch)
    def get_checked(dataset: Any, cuts: CutSet) -> Any:
        guard: SampleGuard | None = getattr(dataset, 'sample_guard', None)
        if guard is None or not guard.is_active:
            return get_batch(dataset, cuts)
        parts = [dataset._parts_of(cut) for cut in cuts]
        if bad := _positions(_is_oversized(one, guard) for one in parts):
            return None if (rest := without_cuts(cuts, bad)) is None else get_checked(dataset, rest)
        audio = [cut for one in parts for cut in (*one.tolerated, *one.fields)]
        if longest := max((cut for one in parts for cut in one.padded), key=_samples, default=None):
            check_padding(len(parts), _samples(longest), guard.max_batch_mib, lambda: sample_of_cut(longest))

        batch, failure = None, None
        try:
            batch = get_batch(dataset, cuts)
        except Exception as error:
            if checks.is_machine_fault(error):
                raise
            failure = error
        if batch is None or not _is_sound(batch, len(parts)):
            if bad := _positions(_is_rejected(cut, one, guard) for cut, one in zip(cuts, parts, strict=True)):
                return None if (rest := without_cuts(cuts, bad)) is None else get_checked(dataset, rest)
            # Where Lhotse has dropped every cut, the error is that of an empty batch.
            if failure and not isinstance(failure, _READ_ERRORS) and not parts[0].tolerated:
                raise failure  # and no retry, in which the next random draw could hide it
            batch = get_batch(dataset, cuts)  # after a passing fault
        guard.accepts(DECODED, len(parts))
        for file in map(_file_of, audio):
            checks.note_folder_if_present(file)
        return batch

    return get_checked


def _positions(verdicts: Iterable[bool]) -> set[int]:
    return {position for position, is_bad in enumerate(verdicts) if is_bad}


def _samples(cut: Cut) -> int:
    return cut.num_samples or 0


def _file_of(cut: Cut) -> str | None:
    source = source_of(cut)
    return str(source.source) if source and source.type == 'file' else None


def _is_sound(batch: dict[str, Any], utterances: int) -> bool:
    tensors = {name: value for name, value in batch.items() if isinstance(value, torch.Tensor)}
    # An embedding may be a log-mask for the user's own code.
    if (embedding := tensors.pop('embedding_signal', None)) is not None and embedding.isnan().any():
        return False
    signals = (tensor for tensor in tensors.values() if tensor.dtype == torch.float32)
    return len(next(iter(tensors.values()))) == utterances and all(map(checks.is_finite, signals))


def _is_oversized(parts: CutParts, guard: SampleGuard) -> bool:
    for cut in (*parts.tolerated, *parts.fields):
        seconds = cut.duration
        # Asked for all of a recording, Lhotse decodes the file to its end, and compares the lengths afterwards.
        if (file := _file_of(cut)) and seconds + 1e-3 >= cut.recording.duration:
            with suppress(soundfile.SoundFileError):
                seconds = header_seconds(file, None)
        if seconds > guard.most_seconds(cut.duration):
            usually = Usually.FAILS if any(cut is one for one in parts.fields) else Usually.SKIPPED
            return guard.rejects(sample_of_cut(cut), checks.oversized(seconds, cut.duration), DECODED, usually)
    return False


def _is_rejected(owner: Cut, parts: CutParts, guard: SampleGuard) -> bool:
    for position, cut in enumerate((*parts.tolerated, *parts.fields)):
        if (fault := audio_fault(cut, guard.retries)) is not None:
            culprit, cause, error = fault
            usually = usual_action(error) if position < len(parts.tolerated) else Usually.FAILS
            return guard.rejects(sample_of_cut(culprit), cause, DECODED, usually, error)
    for array in parts.arrays:
        stored = getattr(array, 'array', array)
        name = f'{stored.storage_path}/{stored.storage_key}' if isinstance(stored.storage_key, str) else None
        sample = Sample(None, None, name) if name else sample_of_cut(owner)
        try:
            values = guard.retries.read(array.load, name)
        except Exception as failure:
            return guard.rejects(sample, checks.read_fault(failure), DECODED, error=failure)
        if np.isnan(values).any():
            return guard.rejects(sample, checks.NOT_FINITE, DECODED)
    return False
