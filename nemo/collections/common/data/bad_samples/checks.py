# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Recognises faults and puts them into words: a sample's own, which may be skipped, and the machine's."""

import errno
import http.client
import os
import re
import shutil
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
import soundfile
import torch

from nemo.collections.common.manifest.durations import header_seconds

__all__ = [
    'NOT_FINITE',
    'NO_TEXT',
    'OPEN_ENDED',
    'DecodingWatch',
    'MachineFault',
    'NotFiniteError',
    'Source',
    'found_at',
    'is_finite',
    'is_machine_fault',
    'note_decoded',
    'note_failed_attempt',
    'note_folder_if_present',
    'note_folder_of',
    'note_segment',
    'note_wanted',
    'oversized',
    'passing_fault',
    'past_the_end',
    'place_of',
    'read_fault',
    'refuse_missing_program',
    'shortfall',
    'text_fault',
]


# A frame's power is at most its window's length times this, and stays within float32.
_MOST_ENERGY = 1e30
NOT_FINITE = "samples are not finite, or large enough to overflow the features"
# No faults, but seldom what was meant.
NO_TEXT = "the row has no transcript, and is taken to be silence"
OPEN_ENDED = "the segment has no duration, and so runs to the end of its file"

Source = TypeVar('Source')
_EXHAUSTED = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC}
_MAY_PASS = {
    *(errno.ESTALE, errno.EIO, errno.EAGAIN, errno.ENOTCONN),
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH),
}
_BUSY_SERVER = (429, 500, 502, 503, 504)
_MOST_PROBED_BYTES = 2**25
_MOST_FOLDERS = 10_000
# Those that have held data, with their parents. One that never has is a mistake in a manifest, and not an outage.
_known_folders: set[str] = set()


def is_finite(samples: torch.Tensor) -> bool:
    """One product shows NaN, infinity and overflow, several times faster than testing for each."""
    flat = samples.reshape(-1)
    return bool(torch.dot(flat, flat) < _MOST_ENERGY)


def text_fault(text: Any) -> str | None:
    """What is wrong with a transcript, if anything. A list holds spans in several languages."""
    if not (isinstance(text, str) or (isinstance(text, list) and all(isinstance(span, dict) for span in text))):
        return f"the transcript is not text: {text!r:.50}"
    if isinstance(text, str) and not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return "the transcript is not text: it has half of a surrogate pair"
    return None


def shortfall(seconds: float, listed: float) -> str:
    """The cause to report for audio that ends early."""
    return f"shorter than its manifest says: {seconds:.2f} s of {listed:.2f} s"


def oversized(seconds: float, listed: float | None) -> str:
    """The cause to report for audio that is too long to be decoded."""
    is_listed = listed and listed < seconds - 1
    return f"the audio lasts {seconds:.0f} s, " + (
        f"and its row says {listed:.2f} s" if is_listed else "and no max_duration allows that"
    )


def past_the_end(offset: float, seconds: float) -> str:
    """The cause to report for a segment that starts too late."""
    return f"the offset is past the end: {offset} s of {seconds:.2f} s"


def read_fault(error: Exception, source: Any = None, offset: float | None = None) -> str:
    """Says why a read failed. The decoders' own messages call nearly everything a system or internal error."""
    if isinstance(source, str) and '://' not in source:
        if not os.path.exists(source):
            return "the file is missing"
        if not os.path.getsize(source):
            return "the file is empty"
    if offset and source is not None:
        try:
            if (seconds := header_seconds(source, 0)) <= offset:
                return past_the_end(offset, seconds)
        except soundfile.SoundFileError:
            pass
    words = ' '.join(str(getattr(error, 'error_string', error)).split())[:300].rstrip('.')
    return f"it can't be decoded ({type(error).__name__}: {words if words.isprintable() else repr(words)})"


class NotFiniteError(ValueError):
    """Ends the processing of audio that has NaN or enormous samples."""


class DecodingWatch:
    """Sees the first files decoded in its block, before trimming or resampling. Later ones are an augmentor's."""

    follows_every_read = False  # random segments too, and attempts whose errors the reader catches
    failed_attempt: Exception | None = None

    def __init__(self, files: int) -> None:
        self.files_to_come = files
        self.seconds: float | None = None

    def __enter__(self) -> 'DecodingWatch':
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def expect(self, source: Any, offset: float | None, seconds: float | None) -> None:
        """Called before each read, if ``follows_every_read``."""

    def decoded(self, file: Any, samples: np.ndarray) -> None:
        """Takes in what has been read of a ``soundfile.SoundFile``."""
        is_float = samples.dtype.kind == 'f' and not file.subtype.startswith('PCM')
        if is_float and not is_finite(torch.from_numpy(samples)):
            raise NotFiniteError
        self.files_to_come -= 1
        self.seconds = len(samples) / file.samplerate


# A featurizer, which may be the user's own, stands between the dataset and the decoder.
_current: ContextVar[DecodingWatch | None] = ContextVar('_current', default=None)


def note_decoded(file: Any, samples: np.ndarray) -> None:
    """Called for each ``soundfile.SoundFile`` that has been read."""
    watch = _current.get()
    if watch is not None and watch.files_to_come:
        watch.decoded(file, samples)


def note_segment(file: Any, samples: np.ndarray) -> None:
    """``note_decoded`` for a segment of a fixed length."""
    if (watch := _current.get()) is not None and watch.follows_every_read:
        watch.decoded(file, samples)


def note_wanted(source: Any, offset: float | None, seconds: float | None) -> None:
    """Called before a file is opened. Without a positive length, it will be read to its end."""
    if (watch := _current.get()) is not None and watch.follows_every_read:
        watch.expect(source, offset, seconds)


def note_failed_attempt(error: Exception) -> bool:
    """For a reader that catches errors to try again. False if nobody takes note, so that it has to print them."""
    if (watch := _current.get()) is None or not watch.follows_every_read:
        return False
    watch.failed_attempt = error
    return True


class MachineFault(RuntimeError):
    """Storage has stayed away, or a program is missing. No utterance is to blame."""


def is_machine_fault(error: BaseException) -> bool:
    """Whether no other file would fare better: a package or program is missing, or a resource has run out."""
    return any(
        isinstance(cause, MachineFault | ImportError | MemoryError)
        or (isinstance(cause, OSError) and (cause.errno in _EXHAUSTED or _is_from_starting_a_program(cause)))
        for cause in _causes(error)
    )


def passing_fault(error: Exception, path: str | None) -> str | None:
    """In words, the I/O error behind a failed read, if it is one that may pass.

    Raises:
        OSError: If opening the file shows that a resource has run out.
    """
    errors = list(_causes(error))
    if path and os.path.isabs(path):
        # libsndfile reports every errno as a "system error", so the file is asked again.
        try:
            if os.path.isfile(path) or not os.path.exists(path):  # reading a pipe could wait for ever
                with open(path, 'rb') as file:
                    file.read(_MOST_PROBED_BYTES)
        except FileNotFoundError:
            if folder := _vanished_folder(path):
                return f"the folder {folder!r} is gone"
        except (OSError, ValueError) as probed:
            if is_machine_fault(probed):
                raise
            errors.append(probed)
    return next((f'{type(cause).__name__}: {cause}' for cause in errors if _may_pass(cause)), None)


def note_folder_of(path: str) -> None:
    """Notes that the file's folder holds data, so that its absence is an outage."""
    folder = path.rpartition(os.sep)[0]
    if folder not in _known_folders:
        if len(_known_folders) > _MOST_FOLDERS:
            _known_folders.clear()
        while folder:
            _known_folders.add(folder)
            folder = folder.rpartition(os.sep)[0]


def note_folder_if_present(path: object) -> None:
    """``note_folder_of`` for what may be a URL, a store's key or a mistake. Workers forked later inherit the note."""
    folder = path.rpartition(os.sep)[0] if isinstance(path, str) else ''
    if folder and folder not in _known_folders and '://' not in folder and os.path.isdir(folder):
        note_folder_of(os.path.abspath(str(path)))
        _known_folders.add(folder)


def place_of(path: str, manifest: str | None) -> str:
    """Where a row's file belongs. The parser leaves a relative path as it is, if the manifest's folder is away."""
    if os.path.isabs(path) or '://' in path or not manifest or '://' in manifest or os.path.exists(path):
        return path
    return os.path.abspath(os.path.join(os.path.dirname(manifest), path))


def found_at(place: Source, listed: Source) -> Source:
    """The place if the file is there by now. Otherwise what the row lists, which may be a key of the user's store."""
    return place if place is not listed and os.path.isfile(str(place)) else listed


def refuse_missing_program(command: str, needed_for: str) -> None:
    """For a read through a shell or ffmpeg that gave nothing, since neither says why."""
    program = re.match(r'\s*([\w./+-]+)(\s|$)', command)
    if program and program[1] not in ('cd', 'exec', 'export', 'set', 'source') and not shutil.which(program[1]):
        raise MachineFault(f"Reading {needed_for!r} needs the program {program[1]}, which is not on the PATH.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    met = set()
    while error is not None and id(error) not in met:
        met.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _is_from_starting_a_program(error: OSError) -> bool:
    return any(frame.f_globals.get('__name__') == 'subprocess' for frame, _ in traceback.walk_tb(error.__traceback__))


def _may_pass(error: BaseException) -> bool:
    status = getattr(getattr(error, 'response', None), 'status_code', getattr(error, 'status', None))
    return (
        isinstance(error, ConnectionError | TimeoutError | http.client.IncompleteRead)
        or (isinstance(error, OSError) and error.errno in _MAY_PASS)
        or status in _BUSY_SERVER
    )


def _vanished_folder(path: str) -> str | None:
    missing, present = path, os.path.dirname(path)
    while not os.path.isdir(present) and present != missing:
        missing, present = present, os.path.dirname(present)
    if missing in _known_folders:
        return missing
    try:
        with os.scandir(present) as entries:  # a mount point is left empty
            return present if present in _known_folders and next(entries, None) is None else None
    except OSError:
        return None
