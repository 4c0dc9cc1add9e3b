"""Makes a branch for each pull request in the user's clone of upstream. Their files, index and branches stay."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from forklib import files
from forklib.errors import ForkError
from forklib.files import Files
from forklib.git import GitError, Repository, user_identity
from forklib.mails import public_message
from forklib.patch import Patch
from forklib.subsets import Subsets

_CONFLICT = re.compile(rb"(?ms)^<{7} \S+\n(.*?)^\|{7} \S+\n(.*?)^={7}\n(.*?)^>{7} \S+\n")
_IMPORTS = re.compile(rb"((import|from) [^(\n]*(\([^)]*\))?\n)*")


@dataclass
class _Attempt:
    changed: Files = field(default_factory=dict)
    conflicts: list[str] = field(default_factory=list)


def export_onto(root: Path, checkout: Path, names: list[str], signoff: bool) -> Iterator[tuple[bool, str]]:
    """For each patch, whether it fits the checkout's HEAD, and a line that says what became of it."""
    git = Repository(checkout)
    if not (checkout / ".git").exists():
        raise ForkError(f"{checkout} is not the top of a git checkout. Give a clone, or commit the files with git.")
    base = git.text("rev-parse", "--verify", "HEAD^{commit}")
    subsets = Subsets(root)
    clone = _Clone(git, base, subsets, user_identity(checkout) if signoff else None)
    for patch in subsets.series.offered(names):
        fits, outcome = clone.add_branch(patch)
        yield fits, f"{patch.name}: {outcome}"


class _Clone:
    def __init__(self, git: Repository, base: str, subsets: Subsets, signer: str | None) -> None:
        self._git, self._base, self._subsets, self._signer = git, base, subsets, signer
        entries = [entry.split("\t", 1) for entry in git.text("ls-tree", "-rz", base).split("\0") if entry]
        self._paths = {path for _, path in entries}
        self._executables = {path for details, path in entries if details.startswith("100755")}

    def add_branch(self, patch: Patch) -> tuple[bool, str]:
        needs = self._subsets.series.needs(patch)
        tree: Files = {}
        commits = []
        for number, step in enumerate([*needs, patch]):
            attempt = self._attempt(step, needs[:number], tree)
            sources = [path for path in [*attempt.changed, *attempt.conflicts] if not path.startswith("tests/")]
            if not (sources if step.changes_source else attempt.changed or attempt.conflicts):
                if step is patch:
                    return True, "already there"
                # Later patches may use its tests' helpers.
                attempt = _Attempt({path: new for path, new in attempt.changed.items() if path not in self._paths})
            if attempt.conflicts:
                subject = "conflicts" if step is patch else f"requires {step.name}, which conflicts"
                return False, f"{subject} at {', '.join(attempt.conflicts)}"
            tree |= attempt.changed
            commits += [(step, attempt.changed)] if attempt.changed else []
        tip = self._base
        for step, changed in commits:
            message, author = public_message(step, self._signer), (step.value("Author"), step.value("Date"))
            tip = self._git.commit(tip, changed, self._executables, message, *author)
        return True, f"applied, on the branch {self._branch_at(tip, f'steady-{patch.name}')}"

    def _attempt(self, patch: Patch, after: list[Patch], tree: Files) -> _Attempt:
        attempt = _Attempt()
        for path, (old, new) in self._subsets.change(patch, after).items():
            theirs = tree.get(path, self._git.content(self._base, path) if path in self._paths else None)
            if theirs == old:
                attempt.changed[path] = new
            elif theirs is None:
                attempt.conflicts.append(f"{path} (no such file)")
            elif old is None:
                if theirs != new and not self._subsets.only_marks_a_package(path):
                    attempt.conflicts.append(f"{path} (another file has this name)")
            else:
                merged, lines = _merge(theirs, old, new)
                attempt.conflicts += [f"{path}:{line}" for line in lines]
                attempt.changed |= {path: merged} if merged != theirs and not lines else {}
        return attempt

    def _branch_at(self, tip: str, wanted: str) -> str:
        """An earlier export's branch if it is this very commit, or else a new one under the first free name."""
        listing = self._git.text("for-each-ref", "--format=%(refname:strip=2) %(objectname)", "refs/heads")
        branches = dict(line.split() for line in listing.splitlines())
        names = (f"{wanted}-{number}" if number > 1 else wanted for number in count(1))
        name = next(name for name in names if branches.get(name, tip) == tip)
        if name not in branches:
            self._git.run("branch", name, tip)
        return name


def _merge(theirs: bytes, old: bytes, new: bytes) -> tuple[bytes, list[int]]:
    """Their file with our change, and the lines of theirs at which the two conflict."""
    with TemporaryDirectory(prefix="steady-") as folder:
        files.write(Path(folder), {"theirs": theirs, "old": old, "new": new})
        try:
            Repository.create(Path(folder), "scratch").run("merge-file", "--diff3", "theirs", "old", "new")
        except GitError:
            if not _CONFLICT.search(files.read(Path(folder), "theirs")):
                raise
        merged = _CONFLICT.sub(_with_both_imports, files.read(Path(folder), "theirs"))
    places = [_line_in(theirs, _CONFLICT.sub(rb"\1", merged[: match.start()])) for match in _CONFLICT.finditer(merged)]
    return merged, places


def _with_both_imports(conflict: re.Match[bytes]) -> bytes:
    theirs, old, new = conflict.groups()
    if not all(map(_IMPORTS.fullmatch, (theirs, old, new))) or not set(old.splitlines()) <= set(new.splitlines()):
        return conflict[0]
    statements = [re.findall(rb"(?m)^\w[^(\n]*(?:\([^)]*\))?\n", side) for side in (theirs, old, new)]
    merged = list(statements[0])
    for added in (statement for statement in statements[2] if statement not in statements[0] + statements[1]):
        merged.insert(sum(statement < added for statement in merged), added)
    return b"".join(merged)


def _line_in(theirs: bytes, above: bytes) -> int:
    """The number of their line that follows the merged text `above`, which may hold lines of ours too."""
    opcodes = difflib.SequenceMatcher(None, theirs.splitlines(), above.splitlines(), autojunk=False).get_opcodes()
    return max((end for kind, _, end, *_ in opcodes if kind == "equal"), default=0) + 1
