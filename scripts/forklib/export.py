"""Each patch as a pull request: a mail for `git am`, and a description."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from forklib import context, files
from forklib.errors import ForkError
from forklib.git import GitError, user_identity
from forklib.history import History, scratch_history
from forklib.patch import Patch

_PUBLIC_FIELDS = ("Bug", "Requires")


@dataclass
class Mails:
    """Makes each patch's mail against upstream and the patches that it requires, whatever else precedes it."""

    history: History
    signer: str | None = None
    _made: dict[str, bytes] = field(default_factory=dict)

    def of(self, patch: Patch) -> bytes:
        if patch.name not in self._made:
            self._made[patch.name] = self._make(patch)
        return self._made[patch.name]

    def check_out(self, names: list[str]) -> None:
        """Leaves pristine upstream in the folder, with the mails of these patches applied as a maintainer would."""
        git = self.history.repository
        mails = [(patch, self.of(patch)) for patch in self.history.series.select(names)]
        git.run("checkout", "--quiet", "--force", "--detach", self.history.base)
        git.run("clean", "-dxfq")
        for patch, mail in mails:
            try:
                git.run("am", "--keep-cr", stdin=mail)
            except GitError as error:
                git.run("am", "--abort")
                raise ForkError(
                    f"{patch.path} doesn't apply together with {', '.join(names)}. "
                    f"Add the patch whose lines it touches to its Requires. {error}"
                ) from None

    def _make(self, patch: Patch) -> bytes:
        git = self.history.repository
        self.check_out(patch.requires)
        try:
            git.run("cherry-pick", "--no-commit", self.history.commits[patch.name])
        except GitError:
            conflicts, patches = git.conflicts(), self.history.series.patches
            unlisted = [other for other in patches[: patches.index(patch)] if other.name not in patch.requires]
            suspects = [other.name for other in unlisted if any(file.path in conflicts for file in other.edits)]
            raise ForkError(
                f"{patch.path} builds on an earlier patch in {', '.join(conflicts)}. "
                f"Add that patch to its Requires; it is among {', '.join(suspects)}."
            ) from None
        author = [f"--author={patch.value('Author')}", f"--date={patch.value('Date')}"]
        signoff = [f"--trailer=Signed-off-by: {self.signer}"] if self.signer else []
        options = ["--allow-empty", "--cleanup=whitespace", "--file=-", *author, *signoff]
        git.run("commit", *options, stdin=patch.message(_PUBLIC_FIELDS).encode())
        old_files = {file.path: git.content("HEAD^", file.path) for file in patch.edits}
        widest = max((self._context_needed(path, old) for path, old in old_files.items()), default=3)
        mail = git.run("format-patch", "-1", f"-U{widest}", "--stdout", "--binary", "--zero-commit", "--no-signature")
        choices = [context.trimmed(mail, old_files, lines) for lines in (3, 2, 1)]
        return next((choice for choice in choices if self._fits_after_all_earlier(patch, choice)), choices[0])

    def _context_needed(self, path: str, old: bytes) -> int:
        for lines in range(3, old.count(b"\n") + 1, 2):
            if context.is_unambiguous(self.history.repository.run("diff", f"-U{lines}", "HEAD^", "--", path), old):
                return lines
        return max(3, old.count(b"\n") + 1)

    def _fits_after_all_earlier(self, patch: Patch, mail: bytes) -> bool:
        git = self.history.repository
        git.run("checkout", "--quiet", "--force", "--detach", f"{self.history.commits[patch.name]}^")
        try:
            git.run("apply", "--check", stdin=mail)
        except GitError:
            return False
        return True


def export(root: Path, folder: Path, names: list[str], signoff: bool) -> list[str]:
    """Writes the named patches and those they require; with no names, all but the fork-only. Returns a report."""
    signer = user_identity(root) if signoff else None
    with scratch_history(root) as history:
        stack, mails = history.series, Mails(history, signer)
        chosen = stack.select(names) if names else [patch for patch in stack.patches if not patch.fork_only]
        wanted = {name for patch in chosen for name in (patch.name, *patch.requires)}
        output, report = {}, []
        for number, patch in enumerate(stack.patches, 1):
            if patch.name in wanted:
                mails.check_out([*patch.requires, patch.name])  # proves that it applies
                stem = f"{number:04}-{patch.name}"
                output[f"{stem}.patch"] = mails.of(patch)
                output[f"{stem}.md"] = description(patch, history).encode()
                report.append(f"wrote {folder / stem}.patch and .md")
            elif not names:
                report.append(f"left out {patch.name}: fork-only")
    files.write(folder, output)
    others = sorted(path.name for path in folder.glob("*.patch") if path.name not in output)
    return report + [f"note: {folder / name} is not part of this export" for name in others]


def description(patch: Patch, history: History) -> str:
    paths = [file.path for file in patch.edits] + patch.owned
    collections = sorted({match[1].upper() for path in paths if (match := re.search(r"collections/(\w+)/", path))})
    required = [f"{other.name} ({other.subject})" for other in history.series.select(patch.requires)]
    links = [f"Fixes {url}" for url in patch.values("Bug")] + [f"See also {url}" for url in patch.values("Competes")]
    failures = [f"`{case.selector}` fails without it, with `{case.symptom.pattern}`" for case in patch.reproductions]
    tests = [f"Run the tests with `python -m pytest {' '.join(patch.test_modules)}`"] if patch.test_modules else []
    usage = [value.replace("\n ", "\n") for key, value in patch.fields if key == "Usage"]  # may hold a code block
    sections = {
        "Overview": patch.body or patch.subject,
        "Collection": ", ".join(collections) or "Core",
        "Changelog": _bullets(patch.values("Change") or [patch.subject]),
        "Usage": "\n\n".join(usage) or "Nothing changes in how NeMo is called or configured.",
        "Checks run": _bullets(patch.values("Checked") or ["None recorded"]),
        "Tests": _bullets(tests + failures),
        "Related": _bullets(links),
    }
    heading = (
        f"# {patch.subject}\n\n"
        f"Based on nemo_toolkit {history.series.pin.version}.\n\nRequires: {', '.join(required) or 'no other patch'}"
    )
    return "\n\n".join([heading, *(f"## {title}\n\n{text}" for title, text in sections.items() if text)]) + "\n"


def _bullets(items: list[str]) -> str:
    return "\n".join(f"- {item}" for item in items)
