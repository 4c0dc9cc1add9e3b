"""Edits to one upstream file, in a form that stores none of its lines. docs/patch-format.md defines it."""

import ast
import difflib
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from forklib.errors import ForkError
from forklib.files import decode, sha256

_FILE = re.compile(r"file (.+) ([0-9a-f]{64}) ([0-9a-f]{64})")
_HUNK = re.compile(r"@@ ([1-9]\d*),(\d+)(?: (.+))?")
_REUSE = re.compile(r"=([1-9]\d*),([1-9]\d*)(?: ([+-]\d+))?")


@dataclass(frozen=True)
class Reuse:
    """`count` lines of the old file from line `start` (1-based), indented by `shift` more spaces."""

    start: int
    count: int
    shift: int

    def __str__(self) -> str:
        return f"={self.start},{self.count}" + (f" {self.shift:+}" if self.shift else "")


@dataclass
class Hunk:
    """Drops `count` lines from line `start` (1-based) and puts `pieces` there. `scope` is for the reader."""

    start: int
    count: int
    scope: str
    pieces: list[str | Reuse] = field(default_factory=list)


@dataclass
class FileEdits:
    path: str
    old_hash: str
    new_hash: str
    hunks: list[Hunk] = field(default_factory=list)

    def apply(self, content: bytes) -> bytes:
        if sha256(content) != self.old_hash:
            raise ForkError(f"{self.path} has sha256 {sha256(content)}, but the edits expect {self.old_hash}")
        old = decode(content, self.path).split("\n")
        new: list[str] = []
        position = 0
        for hunk in self.hunks:
            new += old[position : hunk.start - 1]
            for piece in hunk.pieces:
                if isinstance(piece, Reuse):
                    new += [_shifted(line, piece.shift) for line in old[piece.start - 1 :][: piece.count]]
                else:
                    new.append(piece)
            position = hunk.start - 1 + hunk.count
        result = "\n".join(new + old[position:]).encode()
        if sha256(result) != self.new_hash:
            raise ForkError(f"the edits to {self.path} don't give the file that was saved")
        return result

    def lines(self) -> Iterator[str]:
        yield f"file {self.path} {self.old_hash} {self.new_hash}"
        for hunk in self.hunks:
            yield f"@@ {hunk.start},{hunk.count} {hunk.scope}".rstrip()
            for piece in hunk.pieces:
                yield str(piece) if isinstance(piece, Reuse) else f"+{piece}"


def parse(lines: list[str], source: str, first_line: int) -> list[FileEdits]:
    files: list[FileEdits] = []
    for number, line in enumerate(lines, first_line):
        hunks = files[-1].hunks if files else []
        if match := _FILE.fullmatch(line):
            files.append(FileEdits(match[1], match[2], match[3]))
        elif files and (match := _HUNK.fullmatch(line)):
            hunks.append(Hunk(int(match[1]), int(match[2]), match[3] or ""))
        elif hunks and (match := _REUSE.fullmatch(line)):
            hunks[-1].pieces.append(Reuse(int(match[1]), int(match[2]), int(match[3] or 0)))
        elif hunks and line.startswith("+"):
            hunks[-1].pieces.append(line[1:])
        else:
            raise ForkError(f"{source}:{number}: {line[:60]!r} is not an edit. Restore the file from git.")
    return files


@functools.cache
def line_changes(old: str, new: str) -> list[tuple[int, int, int, int]]:
    """Each range of old lines that differs, and the range of new lines in its place; 0-based, end excluded."""
    matcher = difflib.SequenceMatcher(None, old.split("\n"), new.split("\n"), autojunk=False)
    return [(start, end, first, last) for kind, start, end, first, last in matcher.get_opcodes() if kind != "equal"]


def between(path: str, old_content: bytes, new_content: bytes) -> FileEdits:
    """The edits that turn one version of a file into the other."""
    old_text = decode(old_content, path)
    old, new = old_text.split("\n"), decode(new_content, path).split("\n")
    places = defaultdict(list)
    for index, line in enumerate(old):
        if line.strip():
            places[line.lstrip(" ")].append(index)
    definitions = _parse_python(path, old_text)
    hunks = [
        Hunk(start + 1, end - start, _scope(definitions, start + 1), _pieces(new[first:last], old, places, start))
        for start, end, first, last in line_changes(old_text, "\n".join(new))
    ]
    return FileEdits(path, sha256(old_content), sha256(new_content), hunks)


def _pieces(added: list[str], old: list[str], places: dict[str, list[int]], near: int) -> list[str | Reuse]:
    """Spells out only the lines that the old file lacks; the rest refer to its longest, then nearest, run."""
    pieces: list[str | Reuse] = []
    position = 0
    while position < len(added):
        runs = [_run(added[position:], old, index) for index in places.get(added[position].lstrip(" "), [])]
        best = max(runs, key=lambda run: (run.count, -abs(run.start - 1 - near)), default=None)
        pieces.append(best or added[position])
        position += best.count if best else 1
    return pieces


def _run(added: list[str], old: list[str], index: int) -> Reuse:
    shift = len(added[0]) - len(old[index])
    count = 0
    for wanted, line in zip(added, old[index:], strict=False):
        if _shifted(line, shift) != wanted:
            break
        count += 1
    return Reuse(index + 1, count, shift)


def _shifted(line: str, shift: int) -> str:
    text = line.lstrip(" ")
    return " " * (len(line) - len(text) + shift) + text if line.strip() else line


def _parse_python(path: str, text: str) -> list[ast.stmt]:
    try:
        return ast.parse(text).body if path.endswith(".py") else []
    except SyntaxError:
        return []


def _scope(body: list[ast.stmt], line: int) -> str:
    for node in body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.lineno <= line <= (node.end_lineno or 0):
            return f"{node.name}.{_scope(node.body, line)}".rstrip(".")
    return ""
