# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""``bad_samples.jsonl``: one line for each finding, however many ranks, epochs and resumed runs meet it."""

import json
import os
from contextlib import suppress
from typing import Any

from nemo.collections.common.data.bad_samples.counts import DigestSet, Finding
from nemo.utils import logging, logging_mode

__all__ = ['Report']


_IDENTITY = ('manifest', 'line', 'audio_filepath', 'split', 'action')


class Report:
    """Appends to the file in a folder."""

    def __init__(self, folder: str) -> None:
        self.folder, self._path = folder, os.path.join(folder, 'bad_samples.jsonl')
        self._written = DigestSet()
        self._position = 0

    def add(self, findings: list[Finding], split: str) -> None:
        """A report that can't be written is no reason to end a run."""
        if not findings:
            return
        try:
            os.makedirs(self.folder, exist_ok=True)
            with open(self._path, 'a+b') as file:
                _lock(file)
                self._learn_from(file)
                lines = ''.join(self._line(finding, split) for finding in findings)
                file.write(lines.encode())
        except OSError as error:
            logging.warning(f"Bad samples can't be listed in {self._path}: {error}", mode=logging_mode.ONCE)

    def _learn_from(self, file: Any) -> None:
        file.seek(self._position)
        line = b'\n'
        for line in file:
            with suppress(ValueError, KeyError, TypeError):
                self._written.add(_identity(json.loads(line)))
        if not line.endswith(b'\n'):  # a run was killed while it wrote
            file.write(b'\n')
        self._position = file.tell()

    def _line(self, finding: Finding, split: str) -> str:
        action = 'skipped' if finding.skipped else 'used'
        entry = {**finding.sample._asdict(), 'split': split, 'action': action, 'cause': finding.cause}
        return _printable(json.dumps(entry, ensure_ascii=False)) + '\n' if self._written.add(_identity(entry)) else ''


def _printable(text: str) -> str:
    """Escapes what a terminal would act on, or an editor take for a line's end. Letters of any script stay."""
    return text if text.isprintable() else ''.join(one if one.isprintable() else json.dumps(one)[1:-1] for one in text)


def _identity(entry: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(entry[key] for key in _IDENTITY)


def _lock(file: Any) -> None:
    # Without locks, as on Windows and some cluster file systems, two ranks may list the same utterance.
    with suppress(ImportError, OSError):
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX)
