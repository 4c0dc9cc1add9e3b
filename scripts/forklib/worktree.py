"""The maintainer's git work tree: open, save and rebase. None of them overwrites work that exists nowhere else."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from forklib import assembly, files, history, series, upstream
from forklib.errors import ForkError
from forklib.files import Files
from forklib.git import GitError, Repository
from forklib.history import BRANCH

DEFAULT_FOLDER = "build/worktree"
_STATE_FILE = ".git/steady.json"
_UNFINISHED = ("rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG")


@dataclass
class _LastSync:
    """Both sides as of the last open or save, so that each side's later changes can be told apart."""

    tip: str
    hashes: dict[str, str | None]  # of the repository's files, None for one that is absent


@dataclass
class WorkTree:
    root: Path
    folder: Path

    @property
    def _git(self) -> Repository:
        return Repository(self.folder)

    def open(self) -> list[str]:
        """Makes the branch hold the saved series; other branches and stashes stay. Returns remarks for the user."""
        previous, remarks = None, []
        if (self.folder / _STATE_FILE).exists():
            previous = self._saved_tip()
        elif self.folder.exists() and (self.folder.is_file() or any(self.folder.iterdir())):
            raise ForkError(f"{self.folder} exists and is not a work tree. Move it away, or choose another --tree.")
        else:
            with history.scratch_history(self.root):
                pass  # a series that can't be opened fails here, and leaves no half-made folder in the way
            Repository.create(self.folder, BRANCH)
        opened = history.commit_series(self._git, self.root)
        # What was saved may since have been reverted in the repository, and then this is its only copy.
        if previous and previous != opened.tip and self._render(previous) != self._render(opened.tip):
            self._git.run("branch", "--force", f"replaced/{previous[:8]}", previous)
            remarks.append(
                f"the repository has changed; the earlier commits are on the branch replaced/{previous[:8]}"
            )
        self._git.run("checkout", "--quiet", "-B", BRANCH, opened.tip)
        paths = [*opened.series.definition(), *(path for patch in opened.series.patches for path in patch.owned)]
        self._record(_LastSync(opened.tip, {path: self._stored_hash(path) for path in paths}))
        return remarks

    def save(self) -> list[str]:
        """Writes what the commits changed since the last open or save to the repository. Returns those paths."""
        last, tip = self._last_sync(), self._clean_tip()
        before, (after, definition) = self._render(last.tip)[0], self._render(tip)
        changed = sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
        # An edit to our files in the repository outdates the fingerprints in the patches that amend them.
        changed += sorted(p for p in definition - set(changed) if last.hashes.get(p) != files.sha256(after[p]))
        wanted = {path: files.sha256(after[path]) if path in after else None for path in changed}

        # Each patch's line numbers rest on the pin and the patches before it, so those can't be mixed file by file.
        at_stake = set(changed) | (definition if definition & set(changed) else set())
        for path in sorted(at_stake):
            known = last.hashes.get(path)
            if self._stored_hash(path) not in (known, wanted.get(path, known)):
                remedy = (
                    f"Run `fork.py open --tree NEW`; in NEW, run `git fetch {self.folder} {BRANCH}` and cherry-pick "
                    "your commits; then `fork.py save --tree NEW`."
                    if path in definition or path.startswith("patches/")
                    else "Merge the two copies, put the result in both places, and save again."
                )
                raise ForkError(
                    f"{path} changed in the repository since {self.folder} was opened, and the commits there clash "
                    f"with that. Nothing was written. {remedy}"
                )
        files.write(self.root, {path: after[path] for path in changed if path in after})
        for path in set(changed) - after.keys():
            (self.root / path).unlink(missing_ok=True)
        self._record(_LastSync(tip, last.hashes | wanted))
        return changed

    def rebase(self, version: str) -> list[str]:
        """Replays the series on another release and saves it. Returns remarks for the maintainer."""
        remarks = self.open()
        old, cache = series.load(self.root), self.root / upstream.CACHE
        pin = upstream.pin_release(version, cache)
        if pin.version == old.pin.version:
            raise ForkError(f"the series is already on {version}.")
        base = history.commit_base(self._git, pin, *upstream.read_sdist(pin, cache))
        try:
            self._git.run("rebase", "--empty=drop", "--onto", base, history.base_tag(old.pin.version))
        except GitError:
            if not (conflicts := self._git.conflicts()):
                raise
            raise ForkError(
                f'"{self._git.show("REBASE_HEAD", "%s")}" conflicts with {version} in {", ".join(conflicts)}. '
                f"The repository is unchanged. In {self.folder}, mend those files, `git add` them and run "
                "`git rebase --continue`; then run `scripts/fork.py save`. `git rebase --abort` goes back."
            ) from None
        try:
            self.save()
        except ForkError as error:
            raise ForkError(f"{self.folder} is now on {version}, but could not be saved: {error}") from None
        new = {patch.name: patch for patch in assembly.assemble(self.root, cache).series.patches}
        for patch in old.patches:
            if patch.name not in new:
                remarks.append(f"{patch.name} was dropped: {version} already has all of it")
            elif patch.edits and not new[patch.name].edits:
                remarks.append(f"{patch.name} has no edits left: {version} has them. Consider dropping it")
        return remarks

    def _render(self, tip: str) -> tuple[Files, set[str]]:
        """The repository files that the commits stand for, and which of those define the series."""
        stack, owned = history.read_series(self._git, tip)
        definition = stack.definition()
        return definition | owned, set(definition)

    def _saved_tip(self) -> str:
        saved = self._last_sync().tip
        if self._clean_tip() != saved:
            raise ForkError(
                f"{self.folder} has commits that aren't saved. Run `scripts/fork.py save`, "
                f"or give them up with `git reset --hard {saved[:12]}` there."
            )
        return saved

    def _clean_tip(self) -> str:
        if any((self.folder / ".git" / name).exists() for name in _UNFINISHED):
            raise ForkError(f"{self.folder} is in the middle of a git operation. Finish or abort it; see git status.")
        if self._git.text("branch", "--show-current") != BRANCH:
            raise ForkError(f"{self.folder} is not on the branch '{BRANCH}'. Run `git switch {BRANCH}` there.")
        if status := self._git.uncommitted():
            raise ForkError(f"{self.folder} has uncommitted work. Commit or stash it first:\n{status}")
        return self._git.text("rev-parse", "HEAD")

    def _stored_hash(self, path: str) -> str | None:
        return files.sha256(files.read(self.root, path)) if (self.root / path).exists() else None

    def _last_sync(self) -> _LastSync:
        if not (self.folder / _STATE_FILE).exists():
            raise ForkError(f"{self.folder} is not a work tree. Run `scripts/fork.py open` first.")
        try:
            return _LastSync(**json.loads((self.folder / _STATE_FILE).read_bytes()))
        except (ValueError, TypeError):
            raise ForkError(
                f"{self.folder / _STATE_FILE} is damaged. Open another work tree with --tree, and fetch this one's "
                "commits into it."
            ) from None

    def _record(self, sync: _LastSync) -> None:
        self._git.run("update-ref", "refs/fork/saved", sync.tip)  # keeps the commit from git's garbage collection
        files.write(self.folder, {_STATE_FILE: json.dumps(asdict(sync), indent=1).encode()})
