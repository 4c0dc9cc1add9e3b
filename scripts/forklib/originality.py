"""Finds upstream's text in our files, even where it was re-indented or re-wrapped."""

import re
from collections.abc import Iterator

from forklib.files import Files

RUN_OF_WORDS = 12
LONG_LINE = 60
# Any two programs on the same libraries share these.
_UNAVOIDABLE = re.compile(r"(from \S+ )?import |# SPDX-")


def borrowed_passages(ours: Files, theirs: Files) -> list[str]:
    """One finding for each line of ours that starts a passage which upstream has too."""
    places: dict[tuple[str, ...], list[tuple[str, int]]] = {}
    for path, content in ours.items():
        for passage, line in _passages(content, is_patch=path.endswith(".patch")):
            places.setdefault(passage, []).append((path, line))
    found: dict[tuple[str, int], str] = {}
    for their_path, content in theirs.items():
        for passage, their_line in _passages(content, is_patch=False):
            for place in places.get(passage, ()):
                found.setdefault(place, f"{their_path}:{their_line}")
    return [
        f"{path}:{line}: repeats upstream's {source}. Write it afresh."
        for (path, line), source in sorted(found.items())
    ]


def _passages(content: bytes, is_patch: bool) -> Iterator[tuple[tuple[str, ...], int]]:
    words: list[str] = []
    lines: list[int] = []
    for number, raw in enumerate(content.decode(errors="replace").split("\n"), 1):
        line = (raw.removeprefix("+") if is_patch else raw).strip()
        if _UNAVOIDABLE.match(line):
            continue
        on_line = re.findall(r"\S*\w\S*", line)
        if len(line) >= LONG_LINE and len(on_line) > 1:
            yield tuple(on_line), number
        words += on_line
        lines += [number] * len(on_line)
    for start in range(len(words) - RUN_OF_WORDS + 1):
        yield tuple(words[start : start + RUN_OF_WORDS]), lines[start]
