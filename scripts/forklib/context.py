"""Chooses each hunk's context. Once lines have shifted, `git am` puts a hunk at the nearest match: with too little
context that may be a look-alike class, and with too much, an unrelated patch nearby leaves no match at all."""

import re
from collections.abc import Mapping
from itertools import takewhile

_FILE_START = re.compile(rb"(?m)^(?=diff --git )")
_OLD_PATH = re.compile(rb"(?m)^--- a/(.*?)\t?$")
_HUNK = re.compile(rb"(?m)^@@ -(\d+),(\d+) \+(\d+),(\d+) @@(.*\n)((?:[-+ \\].*\n)*)")


def is_unambiguous(diff: bytes, old: bytes) -> bool:
    """Whether each hunk of one file's diff fits in one place only."""
    return all(_fits_once(hunk[6].split(b"\n")[:-1], old) for hunk in _HUNK.finditer(diff))


def trimmed(mail: bytes, old_files: Mapping[str, bytes], wanted: int) -> bytes:
    """Cuts each hunk's context to `wanted` lines, or to the fewest with which it still fits in one place only."""

    def trim_file(diff: bytes) -> bytes:
        path = _OLD_PATH.search(diff)
        old = old_files.get(path[1].decode()) if path else None
        return diff if old is None else _HUNK.sub(lambda hunk: _trim_hunk(hunk, old, wanted), diff)

    message, *diffs = _FILE_START.split(mail)
    return message + b"".join(map(trim_file, diffs))


def _trim_hunk(hunk: re.Match[bytes], old: bytes, wanted: int) -> bytes:
    lines = hunk[6].split(b"\n")[:-1]
    leading, trailing = (len(list(takewhile(lambda line: line[:1] == b" ", side))) for side in (lines, lines[::-1]))
    for context in range(wanted, max(leading, trailing)):
        head, tail = max(leading - context, 0), max(trailing - context, 0)
        kept = lines[head : len(lines) - tail]
        if _fits_once(kept, old):
            old_start, old_count, new_start, new_count = map(int, hunk.groups()[:4])
            ranges = old_start + head, old_count - head - tail, new_start + head, new_count - head - tail
            return b"@@ -%d,%d +%d,%d @@" % ranges + hunk[5] + b"\n".join(kept) + b"\n"
    return hunk[0]


def _fits_once(hunk_lines: list[bytes], old: bytes) -> bool:
    expected = b"\n".join(line[1:] for line in hunk_lines if line[:1] in b" -")
    return old.find(expected) == old.rfind(expected)
