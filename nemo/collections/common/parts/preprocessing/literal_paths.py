# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Commas separate paths and brackets mark a range of shards. A file that exists may have either in its name."""

import os
import re
from collections.abc import Iterable
from typing import Any

import braceexpand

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
