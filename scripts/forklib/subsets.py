"""Upstream with only some of the patches, as a pull request or `verify` needs it."""

import ast
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from forklib import files, replay, series, upstream
from forklib.edits import line_changes
from forklib.errors import ForkError
from forklib.files import Files
from forklib.patch import Patch


@dataclass(frozen=True)
class Size:
    """Lines added plus lines removed."""

    source: int
    tests: int


class Subsets:
    def __init__(self, root: Path) -> None:
        self.series = series.load(root)
        self.upstream, self.executables = upstream.read_sdist(self.series.pin, root / upstream.CACHE)
        self._versions: dict[str, list[replay.Version]] = defaultdict(list)
        for name, changed in self.series.changes(self.upstream, root).items():
            for path, content in changed.items():
                self._versions[path].append((name, files.decode(content, path)))
        self._sizes: dict[str, Size] = {}
        self._replayed: dict[tuple[str, ...], bytes] = {}

    def files_with(self, patches: Collection[Patch]) -> Files:
        """The files that differ from upstream's, once just these patches are applied."""
        names = {patch.name for patch in patches}
        changed = {}
        for path, versions in self._versions.items():
            if chosen := tuple(name for name, _ in versions if name in names):
                changed[path] = self._file_with(path, chosen)
        folders = {str(folder) for path in changed for folder in PurePosixPath(path).parents}
        for path, versions in self._versions.items():
            if path.removesuffix("/__init__.py") in folders and self.only_marks_a_package(path):
                changed.setdefault(path, versions[0][1].encode())
        return changed

    def only_marks_a_package(self, path: str) -> bool:
        """Whether it is an `__init__.py` of ours with no code, which comes with any file that needs it."""
        if path in self.upstream or not path.endswith("/__init__.py"):
            return False
        return all(isinstance(node, ast.Expr) for node in ast.parse(self._versions[path][0][1]).body)

    def change(self, patch: Patch, after: Collection[Patch]) -> dict[str, tuple[bytes | None, bytes]]:
        """Each file that the patch changes when it follows those others, before and after."""
        old, new = self.upstream | self.files_with(after), self.files_with([*after, patch])
        return {path: (old.get(path), content) for path, content in new.items() if old.get(path) != content}

    def size(self, patch: Patch) -> Size:
        if patch.name not in self._sizes:
            self._sizes[patch.name] = self._measure(patch)
        return self._sizes[patch.name]

    def _measure(self, patch: Patch) -> Size:
        source = tests = 0
        for path, (old, new) in self.change(patch, self.series.needs(patch)).items():
            changes = line_changes((old or b"").decode(), new.decode())
            count = sum(end - start + last - first for start, end, first, last in changes)
            source, tests = (source, tests + count) if path.startswith("tests/") else (source + count, tests)
        return Size(source, tests)

    def _file_with(self, path: str, chosen: tuple[str, ...]) -> bytes:
        if (path, *chosen) not in self._replayed:
            original = files.decode(self.upstream.get(path, b""), path)
            try:
                text = replay.replayed(original, self._versions[path], chosen, path.endswith(".py"))
            except replay.Overlap as overlap:
                (patch,) = self.series.select([overlap.patch])
                raise ForkError(
                    f"{patch.path} builds on an earlier patch in {path}. Add {overlap.author} to its Requires."
                ) from None
            self._replayed[(path, *chosen)] = text.encode()
        return self._replayed[(path, *chosen)]
