"""Turns a series into git commits on top of the upstream sdist, and commits back into a series."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from forklib import amendments, dependencies, edits, files, series, upstream
from forklib.errors import ForkError
from forklib.files import Files
from forklib.git import TOOL_EMAIL, TOOL_NAME, Repository
from forklib.patch import Fields, Patch, from_commit

BRANCH = "steady"
_BASE_DATE = "Sat, 1 Jan 2000 00:00:00 +0000"


@dataclass
class History:
    repository: Repository
    series: series.Series
    base: str
    commits: dict[str, str]  # by patch name

    @property
    def tip(self) -> str:
        return [self.base, *self.commits.values()][-1]


def base_tag(version: str) -> str:
    return f"upstream-{version}"


def commit_base(repository: Repository, pin: upstream.Pin, tree: Files, executables: set[str]) -> str:
    # The pin rides in the message, so that it follows the history through `git rebase` and its --abort.
    message = f"{upstream.DISTRIBUTION} {pin.version}\n\n{pin.text()}"
    base = repository.commit(None, tree, executables, message, f"{TOOL_NAME} <{TOOL_EMAIL}>", _BASE_DATE)
    repository.run("tag", "--force", base_tag(pin.version), base)
    return base


def commit_series(repository: Repository, root: Path) -> History:
    stack = series.load(root)
    tree, executables = upstream.read_sdist(stack.pin, root / upstream.CACHE)
    history = History(repository, stack, commit_base(repository, stack.pin, tree, executables), {})
    for patch, changed in zip(stack.patches, stack.changes(tree, root).values(), strict=True):
        history.commits[patch.name] = repository.commit(
            history.tip, changed, executables, patch.message(), patch.value("Author"), patch.value("Date")
        )
    return history


@contextmanager
def scratch_history(root: Path) -> Iterator[History]:
    """The saved series in a temporary repository, with nothing checked out."""
    with TemporaryDirectory(prefix="steady-") as folder:
        yield commit_series(Repository.create(Path(folder), BRANCH), root)


def read_series(repository: Repository, tip: str) -> tuple[series.Series, Files]:
    """The series that the commits up to `tip` spell, and the files that its patches own."""
    if merges := repository.text("rev-list", "--merges", "--abbrev-commit", tip):
        raise ForkError(f"commit {merges.split()[0]} is a merge, and a series is a straight line. Rebase it away.")
    base, *commits = repository.text("rev-list", "--reverse", tip).split()
    if not repository.text("tag", "--list", base_tag("*"), "--points-at", base):
        raise ForkError("the first commit is no longer pristine upstream. Move your changes to a commit above it.")
    owned: Files = {}
    patches: list[Patch] = []
    for commit in commits:
        patches.append(_read_patch(repository, commit, patches))
        owned |= {path: repository.content(commit, path) for path in patches[-1].our_files}
    return series.Series(upstream.parse_pin(repository.show(base, "%b")), patches), owned


def _read_patch(repository: Repository, commit: str, earlier: list[Patch]) -> Patch:
    source = repository.show(commit, 'commit %h "%s"')
    ours = {path for patch in earlier for path in patch.owned}
    derived: Fields = [("Author", repository.show(commit, "%an <%ae>")), ("Date", repository.show(commit, "%aD"))]
    file_edits, amended = [], []
    entries = repository.text("diff-tree", "-r", "-z", "--no-commit-id", "--no-renames", commit).split("\0")[:-1]
    for details, path in zip(entries[::2], entries[1::2], strict=True):
        old_mode, new_mode, *_, status = details.lstrip(":").split()
        if status == "A" and new_mode == "100644":
            derived.append(("Owns", path))
        elif status == "M" and old_mode == new_mode:
            old, new = repository.content(f"{commit}^", path), repository.content(commit, path)
            if path in ours:
                amended.append(amendments.between(path, old, new))
            else:
                file_edits.append(edits.between(path, old, new))
            if path == "pyproject.toml":
                derived += dependencies.changes(old, new, source)
        else:
            raise ForkError(
                f"{source} deletes, moves, links or changes the mode of {path}. "
                "A patch can only edit files and add plain ones."
            )
    message = files.decode(repository.run("log", "-1", "--format=%B", commit), source)
    return from_commit(message, derived, file_edits, amended, source)
