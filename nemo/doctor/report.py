# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What a command has found, as text or as JSON."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, TextIO

__all__ = ['FAULT', 'NOTE', 'Finding', 'Report', 'WrongCall', 'plain', 'table']


FAULT, NOTE = 'fault', 'note'


class WrongCall(Exception):
    """The command can't do what it was asked. The message says what to change."""


@dataclass(frozen=True)
class Finding:
    """A fault, or a note, which doesn't affect the exit status. ``details`` are further keys for scripts."""

    where: str
    cause: str
    fix: str
    level: str = FAULT
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Report:
    """``facts`` are for scripts, and ``lines`` say the same to people. ``findings`` may be read from disk."""

    facts: dict[str, Any]
    lines: list[str]
    findings: Iterable[Finding]

    def write_text(self, output: TextIO) -> int:
        """Returns the number of faults."""
        faults = 0
        for finding in self.findings:
            faults += finding.level == FAULT
            cause = f"{finding.level}: {finding.where}: {finding.cause.rstrip('.')}."
            output.write(f"{plain(cause)}\n    {plain(finding.fix)}\n\n")
        verdict = f"{faults:,} fault{'s' * (faults > 1)}." if faults else "No faults."
        output.writelines(f'{plain(line)}\n' for line in (*self.lines, '', verdict))
        return faults

    def write_json(self, output: TextIO) -> int:
        """Returns the number of faults."""
        faults = 0
        output.write('{"findings": [')
        for number, finding in enumerate(self.findings):
            faults += finding.level == FAULT
            fields = asdict(finding)
            details = fields.pop('details')
            output.write(f"{',' * bool(number)}\n{_json(fields | details)}")
        output.write(f"\n], {_json({'faults': faults, **self.facts})[1:]}\n")
        return faults


def plain(text: str) -> str:
    """Spells out whatever a terminal would act on, such as escape codes, line ends and changes of direction."""
    return text if text.isprintable() else ''.join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)


def table(*rows: Iterable[object]) -> list[str]:
    """Lines with aligned columns."""
    cells = [[plain(f'{cell:,}' if isinstance(cell, int) else str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ['  '.join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _json(value: Any) -> str:
    return json.dumps(value, allow_nan=False).replace('\x7f', '\\u007f')
