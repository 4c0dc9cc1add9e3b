# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds manifests and parses their rows, for the classic and the Lhotse readers alike.

Commas separate paths and brackets mark a range of shards, but a file that exists may have either in its name.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import braceexpand

from nemo.collections.common.manifest.text import ManifestError, numbered_rows
from nemo.utils import logging, logging_mode

__all__ = ['existing_shards', 'parsed_row', 'parsed_rows', 'rejoined']


_NO_VALUE = ('', 'none', 'null', 'nan', 'n/a', 'na')
_MOST_LISTED = 20
_RANGE = re.compile(r'(?:[(\[<]|_OP_)(\d+\.\.\d+)(?:[)\]>]|_CL_)')
_MOST_COMMAS = 8


def rejoined(pieces: Iterable[Any]) -> list[Any]:
    """Puts paths together again that were split at their own commas."""
    pieces, paths, start = list(pieces), [], 0
    while start < len(pieces):
        path, end = pieces[start], start + 1
        if end < len(pieces) and not _is_file(path):
            for stop in range(start + 2, min(start + 1 + _MOST_COMMAS, len(pieces)) + 1):
                if _is_file(whole := ','.join(map(str, pieces[start:stop]))):
                    path, end = whole, stop
                    break
        paths.append(path)
        start = end
    return paths


def existing_shards(paths: Any) -> Any:
    """The files that a path or pattern names if only ranges like (0..9) are expanded. If none, the argument."""
    if not isinstance(paths, str) and (not 1 < len(paths) <= 1 + _MOST_COMMAS or _is_file(paths[0])):
        return paths
    text = paths if isinstance(paths, str) else ','.join(map(str, paths))
    if _is_file(text):
        return [text]
    try:
        expanded = braceexpand.braceexpand(_RANGE.sub(r'{\1}', text), escape=False)
    except ValueError:  # unbalanced braces
        return paths
    return [first, *expanded] if _is_file(first := next(expanded)) else paths


def _is_file(path: Any) -> bool:
    return os.path.isfile(os.path.expanduser(str(path)))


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
