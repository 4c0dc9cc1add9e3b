# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Writes the rows that have no fault."""

import gzip
import json
import os
import re
from collections import Counter
from typing import Any

from nemo.collections.common.parts.preprocessing.manifest import get_full_path
from nemo.core.checkpoints.atomic_file import atomic_write
from nemo.doctor.data.sets import DataSet, first_row, placed_rows
from nemo.doctor.data.store import Totals
from nemo.doctor.report import WrongCall

__all__ = ['check_target', 'write_clean']


# The keys whose relative paths start at the manifest.
_PATH_KEY = re.compile(r'(audio|video|rttm|feature)_file(path|name)?')
_LINE_END = re.compile(r'\s*[\r\n]\s*')  # never inside a JSON string


def check_target(target: str, sets: list[DataSet]) -> None:
    """Raises a WrongCall, before any work is done, if the file can't or mustn't be written."""
    if len(sets) > 1:
        raise WrongCall("One clean manifest can't describe sets with different shards. Check them one at a time.")
    if not os.access(os.path.dirname(os.path.realpath(target)), os.W_OK):
        raise WrongCall(f"--write-clean {target}: its folder is missing or read-only. Give another path.")
    if not os.path.exists(target):
        return
    if any(os.path.samefile(target, manifest) for manifest in sets[0].manifests):
        raise WrongCall(f"--write-clean {target} is an input, which is never overwritten. Give another path.")
    # Audio, shards, transcripts and the tokenizer are inputs too.
    if not os.path.isfile(target) or (
        os.path.getsize(target) and not any(map(_PATH_KEY.fullmatch, first_row(target)))
    ):
        raise WrongCall(f"--write-clean {target} exists and is not a manifest. Give another path.")


def write_clean(target: str, data: DataSet, totals: Totals) -> dict[str, Any]:
    """Returns the path, the rows written, and how many had a path made absolute so that it resolves from there."""
    counts: Counter[str] = Counter(rows=0, made_absolute=0)
    opener: Any = gzip.open if target.endswith('.gz') else open
    try:
        with atomic_write(target) as partial, opener(partial, 'wt', encoding='utf-8', newline='\n') as output:
            for manifest in data.manifests:
                has_moved = not data.tars and not os.path.samefile(_folder(manifest), _folder(target))
                with open(manifest, 'rb') as stream:
                    for place, text in placed_rows(stream, manifest):
                        if not totals.has('faults', manifest, place):
                            moved = _resolving(text, manifest, target) if has_moved else text
                            counts.update(rows=1, made_absolute=moved != text)
                            output.write(f"{_LINE_END.sub(' ', moved) if chr(10) in moved else moved}\n")
    except OSError as error:
        raise WrongCall(f"--write-clean failed: {error}. Make room, or give another path.") from None
    return {'path': target, **counts}


def _folder(path: str) -> str:
    return os.path.dirname(path) or '.'


def _resolving(text: str, manifest: str, target: str) -> str:
    """Changes only the paths that would name another file."""
    row, changes = json.loads(text), {}
    for key in filter(_PATH_KEY.fullmatch, row):
        if row[key] and (path := get_full_path(row[key], manifest)) != get_full_path(row[key], target):
            changes[key] = [*map(os.path.abspath, path)] if isinstance(path, list) else os.path.abspath(path)
    for key, path in changes.items():
        if found := re.search(rf'"{key}"\s*:\s*', text):
            end = json.JSONDecoder().raw_decode(text, found.end())[1]
            text = text[: found.end()] + json.dumps(path, ensure_ascii=not str(path).isprintable()) + text[end:]
    # A nested object may have the same key.
    is_right = not changes or json.dumps(json.loads(text)) == json.dumps(row | changes)
    return text if is_right else json.dumps(row | changes)
