# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Decides what becomes of a bad utterance. Every loader finds its faults in its own way, and asks here."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from math import ceil, inf
from operator import eq
from typing import Any

from nemo.collections.common.data.bad_samples.checks import is_machine_fault
from nemo.collections.common.data.bad_samples.counts import LISTED, BadSampleError, Finding, Ledger, Sample
from nemo.collections.common.data.bad_samples.io_retries import Retries
from nemo.collections.common.manifest.durations import HOUR
from nemo.core.utils.loader_setup import Purpose, current_purpose

__all__ = [
    'MOST_REMARKS',
    'SampleGuard',
    'Usually',
    'check_padding',
    'guard_of_new_data',
    'guarded_by_config',
    'will_skip',
]


# Each key's default, its check, and what it asks for.
_SETTINGS: dict[str, tuple[Any, Callable[[Any], bool], str]] = {
    'on_bad_sample': (None, lambda value: value in ('error', 'skip', 'off'), "error or skip, or off for no checks"),
    'max_bad_fraction': (0.05, lambda value: isinstance(value, int | float) and 0 <= value <= 1, "between 0 and 1"),
    'max_batch_mib': (4096, lambda value: isinstance(value, int | float) and value > 0, "a positive number"),
    'io_retry_seconds': (120, lambda value: isinstance(value, int | float) and value >= 0, "0 or more"),
}
# A stream that repeats and has nothing usable would never give a batch for the Trainer to judge.
_LONGEST_BAD_RUN = 10_000
MOST_REMARKS = 100  # of each kind, since a set may be meant to have no transcripts
_HARMLESS_SECONDS = 300


class Usually(Enum):
    """What a fault leads to where nobody has chosen."""

    FAILS = 'error'
    SKIPPED = 'skip'
    USED = 'use'


class SampleGuard:
    """One loader's policy. With neither a purpose nor ``on_bad_sample``, as in ``transcribe()``, it sets no limits.

    Raises:
        ValueError: If the config has a bad value for one of its keys.
    """

    def __init__(self, config: Mapping[str, Any] | None = None, purpose: Purpose | None = None) -> None:
        config = config or {}
        settings = (_setting(config, key) for key in _SETTINGS)
        self.on_bad_sample, self.max_bad_fraction, self.max_batch_mib, self.io_retry_seconds = settings
        self.has_max_duration = config.get('max_duration') is not None
        self.purpose = purpose
        self.frames_per_token = 1  # the least that the model needs
        self.reads_text = False  # whether a Lhotse loader's transcripts are tokenised
        self.ledger = Ledger()
        self.last_skipped: Finding | None = None
        self._bad_run, self._judges = 0, True
        self._remarks = Counter[str]()

    @property
    def is_active(self) -> bool:
        """Whether audio and text are checked."""
        return self.purpose is not None if self.on_bad_sample is None else self.on_bad_sample != 'off'

    @property
    def choice(self) -> str | None:
        """What the config or the model has chosen for bad samples, if either has."""
        return self.on_bad_sample or (self.purpose.on_bad_sample if self.purpose else None)

    @property
    def retries(self) -> Retries:
        """The retries that the loader's reads get."""
        return Retries(self.io_retry_seconds if self.is_active else None)

    @property
    def shortest(self) -> float:
        """The seconds that give two feature frames. Fewer have no variance to normalise by."""
        return 2 * self._frame_seconds if self.is_active else 0

    @property
    def longest(self) -> float:
        """The seconds past which an utterance is bad, if no ``max_duration`` filters it."""
        if self.has_max_duration or self.purpose is None or not self.is_active:
            return inf
        return HOUR if self.purpose.split == 'train' else 12 * HOUR

    @property
    def _frame_seconds(self) -> float:
        return self.purpose.frame_seconds if self.purpose else 0.01

    def refuse_other_settings(self, config: Mapping[str, Any]) -> None:
        """Raises a ValueError if a part of the loader asks for a policy of its own."""
        for key in _SETTINGS:
            if config.get(key) is not None and _setting(config, key) != getattr(self, key):
                raise ValueError(f"{key} holds for a whole loader. Move it from the sub-config to the top level.")

    def rejects(
        self, sample: Sample, cause: str, stage: str, usually: Usually = Usually.FAILS, error: Exception | None = None
    ) -> bool:
        """Records a fault, and says whether to skip the utterance.

        Raises:
            BadSampleError: If it may not be skipped. An inactive guard raises ``error`` itself, if there is one,
                and so does an active one if that is the machine's fault.
        """
        action = usually.value
        if self.is_active:
            if error is not None and is_machine_fault(error):
                raise error
            action = self.choice or action
        if action == 'error':
            if error is not None and not self.is_active:
                raise error
            key = f"{self.purpose.split}_ds.on_bad_sample" if self.purpose else "the data set's on_bad_sample"
            raise BadSampleError(f"Bad sample {sample}: {cause}. Mend or remove it, or set {key}=skip.") from error
        finding = Finding(sample, cause, action == 'skip', stage, usually is not Usually.SKIPPED)
        self.ledger.add(finding)
        if finding.skipped:
            self.last_skipped = finding
        self._bad_run += action == 'skip' and usually is not Usually.SKIPPED
        if self._judges and self.is_active:
            self._judge()
        return action == 'skip'

    def accepts(self, stage: str, count: int = 1) -> None:
        """Counts utterances that have passed a stage."""
        self._bad_run = 0
        self.ledger.count_good(stage, count)

    def suspects(self, sample: Sample, cause: str, stage: str) -> None:
        """Names an utterance that is used all the same."""
        if self.is_active:
            self.ledger.add(Finding(sample, cause, False, stage, False))

    def remarks(self, sample: Sample, cause: str) -> None:
        """Names one of the first rows that are odd in this way."""
        if self.is_active and self._remarks[cause] < MOST_REMARKS:
            self._remarks[cause] += 1
            self.suspects(sample, cause, LISTED)

    def length_fault(self, seconds: float) -> tuple[str, Usually] | None:
        """What is wrong with audio of this length, if anything."""
        if seconds > self.longest:
            return f"the audio lasts {seconds / HOUR:.2f} h, and no max_duration allows that", Usually.FAILS
        if seconds < self.shortest:
            return f"too short to featurise, at {seconds * 1000:.3g} ms", Usually.USED
        return None

    def most_seconds(self, listed: float | None, max_duration: float | None = None) -> float:
        """The most that may be decoded of a file that is read to its end. Jobs do train on understated durations."""
        stated = 2 * max(listed or 0, max_duration or 0) or inf
        return min(self.longest, stated if max_duration else max(stated, _HARMLESS_SECONDS))

    def alignment_fault(self, tokens: Any, seconds: float) -> str | None:
        """Says so if the audio has no frame for each token, and for CTC's blank between equal ones."""
        frames = ceil((seconds / self._frame_seconds + 1) / self.frames_per_token)
        if 2 * len(tokens) > frames and len(tokens) + sum(map(eq, tokens, tokens[1:])) > frames:
            return f"the transcript's {len(tokens)} tokens don't fit the {frames} frames of {seconds:.2f} s"
        return None

    @contextmanager
    def judging_at_the_end(self) -> Iterator[None]:
        """For bad rows that may all come in a row: those of a whole manifest, or of a damaged shard."""
        self._judges = False
        try:
            yield
        finally:
            self._judges, self._bad_run = True, 0
        self._judge()

    def _judge(self) -> None:
        if not self.ledger.has_listener:
            self.ledger.tally.stop_if_too_bad(self.max_bad_fraction)
        if self._bad_run > _LONGEST_BAD_RUN and self.max_bad_fraction < 1:
            raise self.ledger.tally.error(
                f"{self._bad_run} utterances in a row are bad; max_bad_fraction=1 allows it."
            )


# NeMo's builders and dataset constructors, which users wrap and subclass, stand between a config and its checks.
_being_built: ContextVar[SampleGuard | None] = ContextVar('_being_built', default=None)


def guard_of_new_data() -> SampleGuard:
    """That of the loader that is being built, or else one with the default settings."""
    guard = _being_built.get() or SampleGuard(purpose=current_purpose.get())
    if guard.purpose and _being_built.get():
        guard.purpose.is_guarded = True
    return guard


def will_skip() -> bool:
    """Whether the loader that is being built skips bad samples, so that a missing file needn't stop its listing."""
    return guard_of_new_data().choice == 'skip'


def guarded_by_config(build: Callable[..., Any]) -> Callable[..., Any]:
    """All that a function or a model's method builds shares one guard, with the settings in its first argument."""
    parameters = list(inspect.signature(build).parameters)
    first = int(parameters[0] == 'self')

    @functools.wraps(build)
    def build_guarded(*args: Any, **kwargs: Any) -> Any:
        config = args[first] if len(args) > first else kwargs.get(parameters[first])
        if first and not args[0]._trainer_parts:  # nothing would keep the ranks in step
            return build(*args, **kwargs)
        token = _being_built.set(_being_built.get() or SampleGuard(config, current_purpose.get()))
        try:
            return build(*args, **kwargs)
        finally:
            _being_built.reset(token)

    return build_guarded


def check_padding(utterances: int, most_samples: int, max_batch_mib: float, longest: Callable[[], object]) -> None:
    """Raises a BadSampleError if padding a batch to its longest utterance would take too much memory."""
    size = utterances * most_samples * 4 / 2**20
    if size > max_batch_mib:
        raise BadSampleError(
            f"Padding {utterances} utterances to the length of {longest()} would take {size:.0f} MiB. Lower "
            f"max_duration or the batch size, or raise max_batch_mib from {max_batch_mib}."
        )


def _setting(config: Mapping[str, Any], key: str) -> Any:
    (default, is_valid, wanted), value = _SETTINGS[key], config.get(key)
    if key == 'on_bad_sample' and value is False:
        value = 'off'  # as YAML reads it without quotes
    if value is not None and not is_valid(value):
        raise ValueError(f"The data set config has {key}={value!r}. It must be {wanted}.")
    return default if value is None else value
