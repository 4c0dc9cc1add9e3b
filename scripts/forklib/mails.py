"""A patch as a file for `git am`, made against upstream and a chosen set of earlier patches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from forklib import context, history
from forklib.git import GitError, Repository
from forklib.patch import Patch
from forklib.subsets import Subsets

_PUBLIC_FIELDS = ("Bug", "Requires")


def public_message(patch: Patch, signer: str | None) -> str:
    message = patch.message(_PUBLIC_FIELDS)
    gap = "" if any(map(patch.values, _PUBLIC_FIELDS)) else "\n"
    return f"{message}{gap}Signed-off-by: {signer}\n" if signer else message


class Mails:
    def __init__(self, subsets: Subsets, git: Repository, signer: str | None) -> None:
        self._subsets, self._git, self._signer = subsets, git, signer
        self._base = history.commit_base(git, subsets.series.pin, subsets.upstream, subsets.executables)

    def of(self, patch: Patch, after: Sequence[Patch]) -> bytes:
        """The mail for a tree with just those patches. If it can, it fits after all the earlier ones as well."""
        parent = self._commit(self._base, after, patch)
        commit = self._commit(parent, [*after, patch], patch)
        old_files = {path: old for path, (old, _) in self._subsets.change(patch, after).items() if old}
        widest = max((self._context_needed(commit, path, old) for path, old in old_files.items()), default=3)
        options = [f"-U{widest}", "--stdout", "--binary", "--zero-commit", "--no-signature"]
        mail = self._git.run("format-patch", "-1", commit, *options)
        choices = [context.trimmed(mail, old_files, lines) for lines in (3, 2, 1)]
        patches = self._subsets.series.patches
        earlier = patches[: patches.index(patch)]
        return next((choice for choice in choices if self.fits(choice, patch, earlier)), choices[0])

    def fits(self, mail: bytes, patch: Patch, after: Sequence[Patch]) -> bool:
        """Whether the mail applies to a tree with those patches, and gives what the series means there."""
        self._git.run("read-tree", self._commit(self._base, after, patch))
        try:
            self._git.run("apply", "--cached", stdin=mail)
        except GitError:
            return False
        return not self._git.run("diff-index", "--cached", self._commit(self._base, [*after, patch], patch))

    def _commit(self, parent: str, patches: Sequence[Patch], like: Patch) -> str:
        """Only the files that `like` changes differ from upstream's, since the others can't matter to its mail."""
        paths = self._subsets.change(like, self._subsets.series.needs(like))
        changed = {path: content for path, content in self._subsets.files_with(patches).items() if path in paths}
        message, executables = public_message(like, self._signer), self._subsets.executables
        return self._git.commit(parent, changed, executables, message, like.value("Author"), like.value("Date"))

    def _context_needed(self, commit: str, path: str, old: bytes) -> int:
        for lines in range(3, old.count(b"\n") + 1, 2):
            if context.is_unambiguous(self._git.run("diff", f"-U{lines}", f"{commit}^", commit, "--", path), old):
                return lines
        return max(3, old.count(b"\n") + 1)


@contextmanager
def scratch_mails(subsets: Subsets, signer: str | None) -> Iterator[Mails]:
    with TemporaryDirectory(prefix="steady-") as folder:
        yield Mails(subsets, Repository.create(Path(folder), history.BRANCH), signer)
