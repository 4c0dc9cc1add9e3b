"""A later patch's change to one of our own files. The repository holds the final text, so this stores the way back."""

import base64
import difflib
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from forklib.edits import line_changes
from forklib.errors import ForkError
from forklib.files import decode

_FILE = re.compile(r"amends (.+) ([\w+/]+)")
_HUNK = re.compile(r"@@ ([1-9]\d*),(\d+)")


@dataclass
class Hunk:
    """The patch wrote `count` lines from line `start` (1-based), in place of `replaced`."""

    start: int
    count: int
    replaced: list[str] = field(default_factory=list)


@dataclass
class Amendment:
    path: str
    fingerprint: str  # two characters for each line of the file, as the patch leaves it
    hunks: list[Hunk] = field(default_factory=list)

    def undo(self, content: bytes) -> bytes:
        """The file before the patch. A line that was edited in the repository goes with the one above it."""
        lines = decode(content, self.path).split("\n")
        saved = re.findall("..", self.fingerprint)
        places = [0] * (len(saved) + 1)
        matcher = difflib.SequenceMatcher(None, saved, [_digest(line) for line in lines], autojunk=False)
        for _, start, end, first, last in matcher.get_opcodes():
            places[start : end + 1] = [*(min(first + n, last) for n in range(end - start)), last]
        for hunk in reversed(self.hunks):
            if hunk.start + hunk.count > len(places):
                raise ForkError(f"the amendment to {self.path} has lines past its end")
            lines[places[hunk.start - 1] : places[hunk.start - 1 + hunk.count]] = hunk.replaced
        return "\n".join(lines).encode()

    def lines(self) -> Iterator[str]:
        yield f"amends {self.path} {self.fingerprint}"
        for hunk in self.hunks:
            yield f"@@ {hunk.start},{hunk.count}"
            yield from (f"-{line}" for line in hunk.replaced)


def parse(lines: list[str], source: str, first_line: int) -> list[Amendment]:
    found: list[Amendment] = []
    for number, line in enumerate(lines, first_line):
        if match := _FILE.fullmatch(line):
            found.append(Amendment(match[1], match[2]))
        elif found and (match := _HUNK.fullmatch(line)):
            found[-1].hunks.append(Hunk(int(match[1]), int(match[2])))
        elif found and found[-1].hunks and line.startswith("-"):
            found[-1].hunks[-1].replaced.append(line[1:])
        else:
            raise ForkError(f"{source}:{number}: {line[:60]!r} is not an edit. Restore the file from git.")
    return found


def between(path: str, old_content: bytes, new_content: bytes) -> Amendment:
    old, new = decode(old_content, path), decode(new_content, path)
    lines = old.split("\n")
    hunks = [Hunk(first + 1, last - first, lines[start:end]) for start, end, first, last in line_changes(old, new)]
    return Amendment(path, "".join(map(_digest, new.split("\n"))), hunks)


def _digest(line: str) -> str:
    return base64.b64encode(zlib.crc32(line.encode()).to_bytes(4, "big"))[:2].decode()
