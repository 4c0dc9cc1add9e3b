# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Loads the audio of a batch of cuts, and names those that Lhotse would drop, fail on or pass on broken."""

import copy
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from lhotse import CutSet
from lhotse.audio.utils import AudioLoadingError, DurationMismatchError, NonPositiveEnergyError
from lhotse.augmentation import Resample
from lhotse.cut import MixedCut, MonoCut
from lhotse.dataset import AudioSamples

from nemo.collections.common.data.bad_samples import checks
from nemo.collections.common.data.bad_samples.checks import note_folder_of
from nemo.collections.common.data.bad_samples.counts import DECODED, BadSampleError
from nemo.collections.common.data.bad_samples.io_retries import Retries
from nemo.collections.common.data.bad_samples.policy import SampleGuard, Usually, check_padding, guard_of_new_data
from nemo.collections.common.data.lhotse.checked_cuts import sample_of_cut, source_of
from nemo.collections.common.data.lhotse.decoders import refuse_missing_decoder

__all__ = [
    'DROPPED_BY_LHOTSE',
    'GuardedAudio',
    'audio_fault',
    'skipping_bad_cuts',
    'usual_action',
    'with_guarded_audio',
    'without_cuts',
]


DROPPED_BY_LHOTSE = (AudioLoadingError, DurationMismatchError, NonPositiveEnergyError, ConnectionResetError)
# Set while a __getitem__ that can start over runs. It receives the guard that has passed the audio.
# That method stands in between, and calls load_audio with the cuts alone.
_passed_by: ContextVar[list[SampleGuard] | None] = ContextVar('_passed_by', default=None)


class _StartOver(Exception):
    """Carries the positions of the cuts to leave out."""


def with_guarded_audio(dataset: Any) -> Any:
    """Guards a data set's fault-tolerant ``load_audio``. One that already serves another loader is copied."""
    if hasattr(type(dataset), '_parts_of'):  # see checked_fields
        dataset = copy.copy(dataset) if 'sample_guard' in vars(dataset) else dataset
        dataset.sample_guard = guard_of_new_data()
        dataset.sample_guard.has_max_duration |= getattr(dataset, '_reads_only_fields', False)
    load = getattr(dataset, 'load_audio', None)
    while hasattr(load, '_load'):
        dataset, load = copy.copy(dataset), load._load  # type: ignore[union-attr]
    if isinstance(load, AudioSamples) and load.fault_tolerant:
        guard = guard_of_new_data()
        guard.reads_text |= hasattr(dataset, 'tokenizer')
        dataset.load_audio = GuardedAudio(load, guard)
    return dataset


def skipping_bad_cuts(get_batch: Callable[..., Any]) -> Callable[..., Any]:
    """Has ``__getitem__`` start over without the bad cuts, so that labels stay with their audio. None if all are."""

    @functools.wraps(get_batch)
    def get_usable(dataset: Any, cuts: Any) -> Any:
        guards: list[SampleGuard] = []
        token = _passed_by.set(guards)
        try:
            while cuts is not None:
                try:
                    batch = get_batch(dataset, cuts)
                except _StartOver as signal:
                    cuts = without_cuts(cuts, signal.args[0])
                else:
                    if guards:
                        _check_transcripts(batch, cuts, guards[0])
                    return batch
            return None
        finally:
            _passed_by.reset(token)

    return get_usable


class GuardedAudio:
    """Stands in for ``AudioSamples``. Cuts are examined one by one only after a batch has gone wrong."""

    def __init__(self, load: Any, guard: SampleGuard) -> None:
        self._load, self._guard = load, guard

    def __getattr__(self, name: str) -> Any:
        if name.startswith('_'):
            raise AttributeError(name)
        return getattr(self._load, name)

    def __call__(self, cuts: Any, *args: Any, **kwargs: Any) -> Any:
        guard, listed = self._guard, list(cuts)
        if not guard.is_active or args or kwargs:
            return self._load(cuts, *args, **kwargs)
        longest = max(listed, key=lambda cut: cut.duration)
        check_padding(len(listed), longest.num_samples or 0, guard.max_batch_mib, lambda: sample_of_cut(longest))

        if (loaded := self._load_all(cuts, listed)) is None:
            bad = {position for position, cut in enumerate(listed) if self._is_rejected(cut)}
            if bad and _passed_by.get() is not None:
                raise _StartOver(bad)
            if bad:
                if (rest := without_cuts(cuts, bad)) is None:
                    raise BadSampleError(f"No cut of a batch is usable, among them {sample_of_cut(longest)}.")
                return self(rest)
            loaded = self._load(cuts)  # a passing fault, or one that isn't a cut's and now raises
            kept = {cut.id for cut in loaded[2]}
            for cut in (cut for cut in listed if cut.id not in kept):
                guard.rejects(sample_of_cut(cut), "it can be read only at times", DECODED, Usually.SKIPPED)
        if (guards := _passed_by.get()) is not None:
            guards.append(guard)
        guard.accepts(DECODED, len(loaded[0]))
        for source in filter(None, map(source_of, loaded[2])):
            if source.type == 'file':
                note_folder_of(str(source.source))
        return loaded

    def _load_all(self, cuts: Any, listed: list[Any]) -> Any:
        try:
            loaded = self._load(cuts)
        except MemoryError:
            raise
        except Exception:
            return None
        is_finite = all(map(_is_surely_finite, listed)) or checks.is_finite(loaded[0])
        return loaded if is_finite and len(loaded[0]) == len(listed) else None

    def _is_rejected(self, cut: Any) -> bool:
        if (fault := audio_fault(cut, self._guard.retries)) is None:
            return False
        culprit, cause, error = fault
        return bool(self._guard.rejects(sample_of_cut(culprit), cause, DECODED, usual_action(error), error))


def usual_action(error: Exception | None) -> Usually:
    """What Lhotse's fault-tolerant loading does about an error."""
    return Usually.SKIPPED if isinstance(error, DROPPED_BY_LHOTSE) else Usually.FAILS


def _is_surely_finite(cut: Any) -> bool:
    """Spares a pass over the batch's memory, which would be 3% of the loader's time."""
    if type(cut) is not MonoCut or not getattr(cut.recording.sources[0], 'gave_integers', False):
        return False
    return all(type(step) is Resample for step in cut.recording.transforms or ())


def audio_fault(cut: Any, retries: Retries) -> tuple[Any, str, Exception | None] | None:
    """The cut at fault, the cause and any exception. In a mix, that may be the noise and not the speech."""
    for track in cut.tracks if isinstance(cut, MixedCut) else ():
        if fault := audio_fault(track.cut, retries):
            return fault
    source = source_of(cut)
    path = source.source if source and source.type in ('file', 'url') else None
    try:
        audio = retries.read(cut.load_audio, path)
    except Exception as error:
        if 'channel_selector' in str(error):
            raise
        if source:
            refuse_missing_decoder(source.type, source.source)
        return cut, checks.read_fault(error, path if source and source.type == 'file' else None, cut.start), error
    return None if audio is None or checks.is_finite(torch.from_numpy(audio)) else (cut, checks.NOT_FINITE, None)


def _check_transcripts(batch: Any, cuts: Any, guard: SampleGuard) -> None:
    """For the usual batch of audio, its lengths, tokens and theirs."""
    tokens = batch[2] if isinstance(batch, tuple) and len(batch) >= 4 else None
    if isinstance(tokens, torch.Tensor) and tokens.ndim == 2 and len(tokens) == len(cuts) and guard.reads_text:
        for cut, padded, count in zip(cuts, tokens.tolist(), batch[3].tolist(), strict=True):
            if cause := guard.alignment_fault(padded[:count], cut.duration):
                guard.suspects(sample_of_cut(cut), cause, DECODED)


def without_cuts(cuts: Any, positions: set[int]) -> Any:
    """The other cuts, or None if there are none."""
    rest = [cut for position, cut in enumerate(cuts) if position not in positions]
    return CutSet.from_cuts(rest) if rest else None
