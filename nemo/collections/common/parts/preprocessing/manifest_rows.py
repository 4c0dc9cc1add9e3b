# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Parses a manifest's rows, for the classic and the Lhotse readers alike."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any

from nemo.collections.common.parts.preprocessing.manifest_text import ManifestError, numbered_rows
from nemo.utils import logging, logging_mode

_NO_VALUE = ('', 'none', 'null', 'nan', 'n/a', 'na')
_MOST_LISTED = 20


def parsed_rows(
    stream: Any, manifest: object, parse: Callable[[str], Any], verbatim: bool = False
) -> Iterator[tuple[int, Any]]:
    """Each row of a binary stream with its line. Unless ``verbatim``, a duration or offset in quotes becomes a number.

    Raises:
        ManifestError: At the first row that doesn't parse. Some later ones are listed with it.
    """
    rows = numbered_rows(stream, manifest)
    for line, text in rows:
        yield line, parsed_row(line, text, manifest, parse, rows, verbatim)


def parsed_row(
    line: int,
    text: str,
    manifest: object,
    parse: Callable[[str], Any],
    later_rows: Iterable[tuple[int, str]] = (),
    verbatim: bool = False,
) -> Any:
    """One row, as ``parsed_rows`` gives it. The later rows are read only to list the broken ones in an error."""
    try:
        row = parse(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ManifestError(f"{ManifestError.of_json(manifest, line, error)}{_also_broken(later_rows)}") from None
    except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        fault = f"{type(error).__name__}: {str(error)[:500]}" if text[0] == '{' else "not a JSON object."
        raise ManifestError.at(manifest, line, fault) from error
    if not verbatim and isinstance(row, dict) and str in (type(row.get('duration')), type(row.get('offset'))):
        _convert_strings(row, manifest, line)
    return row


def _convert_strings(row: dict[str, Any], manifest: object, line: int) -> None:
    for key in ('offset', 'duration'):
        if isinstance(value := row.get(key), str):
            try:
                row[key] = None if value.strip().lower() in _NO_VALUE else float(value)
            except ValueError:
                fault = f"{key} is {value[:50]!r}. Give seconds, with a decimal point and no unit."
                if row.get('offset'):
                    raise ManifestError.at(manifest, line, fault) from None
                logging.warning(
                    f"{str(manifest)!r} has durations that aren't numbers of seconds, so those files are read whole.",
                    mode=logging_mode.ONCE,
                )
                row[key] = None


def is_usable_duration(duration: Any) -> bool:
    """Zero, a negative number and NaN pass every comparison that should stop a long file, and then mean "all"."""
    return isinstance(duration, float | Real) and 0 < float(duration) < math.inf


def _also_broken(rows: Iterable[tuple[int, str]]) -> str:
    lines: list[str] = []
    try:
        for line, text in rows:
            try:
                json.loads(text)
            except (ValueError, RecursionError):
                lines.append(str(line))
            if len(lines) == _MOST_LISTED:
                return f" Also lines {', '.join(lines)}, and perhaps more."
    except ManifestError as error:
        lines.append(f"({error})")
    return f" Also line{'s' * (len(lines) > 1)} {', '.join(lines)}." if lines else ""
