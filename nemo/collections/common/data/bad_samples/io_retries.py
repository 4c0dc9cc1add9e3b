# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Reads again after an I/O error that may pass, for a limited time."""

import io
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, TypeVar

from nemo.collections.common.data.bad_samples.checks import (
    MachineFault,
    is_machine_fault,
    note_folder_if_present,
    passing_fault,
    refuse_missing_program,
)
from nemo.utils import logging

__all__ = ['Opener', 'Result', 'Retries', 'RetryingStream']


Result = TypeVar('Result')
Opener = Callable[[str, str], IO[bytes]]
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0


@dataclass(frozen=True)
class Retries:
    """What comes out of here is a result, a ``MachineFault``, an error of the installation, or a file's own fault.

    Args:
        seconds: How long to go on trying. With None, every error is raised at once.
    """

    seconds: float | None = None

    def read(self, read: Callable[[], Result], path: object) -> Result:
        """Calls ``read``. ``path`` is the file that it reads, if it is a string."""
        result = self.attempt(read, read, path)
        note_folder_if_present(path)
        return result

    def attempt(self, first: Callable[[], Result], again: Callable[[], Result], path: object) -> Result:
        """For a read that has to be prepared anew after an error."""
        try:
            return first()
        except Exception as raised:
            error = raised
        return self.after(error, again, path)

    def after(self, error: Exception, again: Callable[[], Result], path: object) -> Result:
        """For a read that has failed. Call it outside ``except``, or later errors have this one as context."""
        if self.seconds is None:
            raise error
        name = (path if '://' in path else os.path.abspath(path)) if isinstance(path, str) else None
        deadline, pause, has_failed_for_no_cause = time.monotonic() + self.seconds, _FIRST_PAUSE, False
        while not is_machine_fault(error):
            if (cause := passing_fault(error, name)) is None:
                if has_failed_for_no_cause:
                    break
                has_failed_for_no_cause = True  # which may have passed before it was looked for
            elif (left := deadline - time.monotonic()) <= 0:
                raise MachineFault(
                    f"{name!r} could not be read for {self.seconds:g} s: {cause}. Check the mount or the server, or "
                    "raise io_retry_seconds in the data set's config."
                ) from error
            else:
                if pause == _FIRST_PAUSE:
                    logging.warning(f"{name!r} can't be read: {cause}. Trying again for up to {self.seconds:g} s.")
                time.sleep(min(pause, left))
                pause = min(2 * pause, _LONGEST_PAUSE)
            try:
                return again()
            except Exception as raised:
                error = raised
        raise error


class RetryingStream:
    """A file or download that is opened again after an error, and goes on where it was. Only a local file can seek."""

    def __init__(self, opener: Opener, retries: Retries, url: object, mode: str = 'rb') -> None:
        self._opener, self._retries, self._url, self._position = opener, retries, str(url), 0
        self._stream = retries.read(lambda: opener(self._url, mode), self._url)
        name = getattr(self._stream, 'name', None)
        is_local = isinstance(self._stream, io.BufferedReader) and isinstance(name, str) and os.path.isfile(name)
        self.local_path = name if is_local else None

    def read(self, count: int = -1) -> bytes:
        """As a binary file's."""
        first, again, data = lambda: self._stream.read(count), lambda: self._reopened().read(count), b''
        try:
            data = self._retries.attempt(first, again, self._url)
        finally:
            # A command that wasn't found gives nothing or an error, by whether its shell has exited yet.
            if count and not (data or self._position) and self._url.startswith('pipe:'):
                refuse_missing_program(self._url.removeprefix('pipe:'), self._url)
        self._position += len(data)
        return data

    def seek(self, position: int) -> int:
        """From the start."""
        self._position = position
        return self._retries.attempt(lambda: self._stream.seek(position), lambda: self._reopened().tell(), self._url)

    def tell(self) -> int:
        """The bytes before the next read."""
        return self._position

    def close(self) -> None:
        """A pipe's command may complain that it wasn't read to the end."""
        with suppress(OSError):
            self._stream.close()

    def __enter__(self) -> 'RetryingStream':
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reopened(self) -> IO[bytes]:
        self.close()
        self._stream = stream = self._opener(self._url, 'rb')
        if self.local_path:
            stream.seek(self._position)
        else:
            left = self._position
            while left and (passed := len(stream.read(min(left, 2**20)))):
                left -= passed
        return stream
