"""One file with only some of the series' changes. Lines are told apart by origin, so neighbours never conflict."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from forklib import imports
from forklib.edits import line_changes

Version = tuple[str, str]  # a patch's name, and the text that the series has after it
_SEPARATOR = re.compile(r"(, |[\[\](){}]| import )")


class Overlap(Exception):
    """`patch` changes code that `author` wrote, and `author` is left out."""

    def __init__(self, patch: str, author: str) -> None:
        self.patch, self.author = patch, author


@dataclass
class _Line:
    in_series: str | None  # None once a patch has removed it
    in_result: str | None
    left_out: str = ""  # the last patch whose change to this line the result lacks
    is_import: bool = False


def replayed(original: str, versions: list[Version], chosen: Collection[str], is_python: bool) -> str:
    """The text that the chosen patches' changes give. At least one of the versions is a chosen patch's."""
    while versions[-1][0] not in chosen:
        versions = versions[:-1]
    if all(name in chosen for name, _ in versions):
        return versions[-1][1]
    upstreams = imports.imported_names(original) if is_python else set()
    lines = [_Line(text, text) for text in original.split("\n")]
    for name, text in versions:
        our_imports = imports.our_lines(text, upstreams) if is_python else set()
        lines = _after(lines, name, text.split("\n"), our_imports, name in chosen)
    # Our imports are the series' own, less the unused: a patch may use one that another patch happened to add first.
    texts = (line.in_series if line.is_import else line.in_result for line in lines)
    result = "\n".join(text for text in texts if text is not None)
    try:
        return imports.pruned(result, upstreams) if is_python else result
    except SyntaxError:
        raise Overlap(versions[-1][0], [name for name, _ in versions if name not in chosen][-1]) from None


def _after(lines: list[_Line], patch: str, new: list[str], our_imports: set[int], is_chosen: bool) -> list[_Line]:
    places = [place for place, line in enumerate(lines) if line.in_series is not None]
    old = [lines[place] for place in places]
    result = list(lines)
    for start, end, first, last in reversed(_changes([line.in_series or "" for line in old], new)):
        if end - start == last - first and not our_imports.intersection(range(first, last)):
            for line, text in zip(old[start:end], new[first:last], strict=True):
                _rewrite(line, text, patch, is_chosen)
            continue
        for line in old[start:end]:
            _rewrite(line, None, patch, is_chosen)
        is_code = any(new[n].strip() and not new[n].endswith(",") for n in set(range(first, last)) - our_imports)
        if is_chosen and is_code and 0 < start == end < len(old):
            _require_a_place(old[start - 1], old[start], patch)
        added = [_Line(text, text) if is_chosen else _Line(text, None, patch) for text in new[first:last]]
        place = places[end - 1] + 1 if end else 0
        result[place:place] = added
    for number, line in enumerate(line for line in result if line.in_series is not None):
        line.is_import = number in our_imports
    return result


def _changes(old: list[str], new: list[str]) -> list[tuple[int, int, int, int]]:
    """The ranges that differ. An added block that could sit higher or lower is put where it starts most shallowly."""
    found = line_changes("\n".join(old), "\n".join(new))
    changes: list[tuple[int, int, int, int]] = []
    for (start, end, first, last), ceiling in zip(found, [*(one[0] for one in found[1:]), len(old)], strict=False):
        floor = changes[-1][1] if changes else 0
        up = down = 0
        while start == end and start - up > floor and new[first - up - 1] == new[last - up - 1]:
            up += 1
        while start == end and start + down < ceiling - 1 and new[first + down] == new[last + down]:
            down += 1
        shift = min((_depth(new[first + n : last + n]), n) for n in range(-up, down + 1))[1]
        changes.append((start + shift, end + shift, first + shift, last + shift))
    return changes


def _depth(block: list[str]) -> tuple[bool, int]:
    text = next(filter(None, block), "")
    return text.lstrip().startswith(tuple(")]}")), len(text) - len(text.lstrip())


def _rewrite(line: _Line, text: str | None, patch: str, is_chosen: bool) -> None:
    if not is_chosen:
        line.left_out = patch
    elif line.in_result == line.in_series:
        line.in_result = text
    elif line.in_series and not line.is_import:
        line.in_result = text and line.in_result and _with_added_entries(line.in_result, line.in_series, text)
        if not line.in_result:
            raise Overlap(patch, line.left_out)
    line.in_series = text


def _with_added_entries(ours: str, old: str, new: str) -> str | None:
    """`new` without the list entries that `old` has and `ours` lacks. None if the lines differ in any other way."""
    for entry in set(_SEPARATOR.split(old)[::2]) - set(_SEPARATOR.split(ours)):
        pattern = re.compile(rf", {re.escape(entry)}(?=[,\])}}]|$)|(?<![\w.]){re.escape(entry)}, ")
        old, new = pattern.sub("", old, count=1), pattern.sub("", new, count=1)
    return new if old == ours else None


def _require_a_place(above: _Line, below: _Line, patch: str) -> None:
    is_absent = above.in_result is None and below.in_result is None
    if is_absent and above.left_out == below.left_out and not (above.is_import or below.is_import):
        raise Overlap(patch, above.left_out)
