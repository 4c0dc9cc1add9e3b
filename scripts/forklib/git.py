"""The git operations that the tooling needs, shielded from the user's hooks and settings."""

import os
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from forklib.errors import ForkError
from forklib.files import Files

TOOL_NAME, TOOL_EMAIL = "fork.py", "fork.py@localhost"


class GitError(ForkError):
    pass


@dataclass
class Repository:
    path: Path

    @classmethod
    def create(cls, path: Path, branch: str) -> "Repository":
        path.mkdir(parents=True, exist_ok=True)
        repository = cls(path)
        repository.run("init", "--quiet", f"--initial-branch={branch}", "--template=")
        repository.run("config", "core.autocrlf", "false")
        (path / ".git/info").mkdir(exist_ok=True)
        (path / ".git/info/exclude").write_text("__pycache__/\n.pytest_cache/\n.ruff_cache/\n.mypy_cache/\n")
        return repository

    def run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        environment.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
        environment.update(GIT_COMMITTER_NAME=TOOL_NAME, GIT_COMMITTER_EMAIL=TOOL_EMAIL)
        # An explicit git folder keeps a damaged work tree from falling through to the repository around it.
        options = ["--git-dir=.git", "-c", "gc.auto=0"]
        try:
            git = subprocess.run(
                ["git", *options, *arguments], cwd=self.path, env=environment, input=stdin, capture_output=True
            )
        except FileNotFoundError:
            raise ForkError("git is not on the PATH. Install it.") from None
        if git.returncode:
            output = (git.stdout + git.stderr).decode(errors="replace").strip()
            raise GitError(f"git {' '.join(arguments[:3])} failed in {self.path}:\n{output}")
        return git.stdout

    def text(self, *arguments: str) -> str:
        return self.run(*arguments).decode(errors="replace").rstrip("\n")

    def show(self, commit: str, placeholder: str) -> str:
        return self.text("log", "-1", f"--format={placeholder}", commit, "--")

    def content(self, commit: str, path: str) -> bytes:
        return self.run("cat-file", "blob", f"{commit}:{path}")

    def uncommitted(self) -> str:
        """Changed and untracked files, less those that the user's own settings ignore, as `git status` shows them."""
        query = ["git", "config", "--path", "core.excludesFile"]
        configured = subprocess.run(query, cwd=self.path, capture_output=True, text=True).stdout.strip()
        ignores = ["-c", f"core.excludesFile={configured}"] if configured else []
        return self.text(*ignores, "status", "--porcelain", "--untracked-files=all")

    def conflicts(self) -> list[str]:
        return self.text("diff", "--name-only", "--diff-filter=U").splitlines()

    def commit(
        self, parent: str | None, changed: Files, executables: Collection[str], message: str, author: str, date: str
    ) -> str:
        """Makes a commit without touching a branch or the checked-out files. Equal input gives an equal commit."""

        def data(content: bytes) -> bytes:
            return b"data %d\n%b\n" % (len(content), content)

        scratch = "refs/fork/import"
        stream = [f"commit {scratch}\nauthor {author} {date}\ncommitter {author} {date}\n".encode()]
        stream += [data(message.encode()), f"from {parent}\n".encode() if parent else b""]
        for path, content in changed.items():
            stream += [f"M {'100755' if path in executables else '100644'} inline {path}\n".encode(), data(content)]
        self.run("fast-import", "--quiet", "--force", "--date-format=rfc2822", stdin=b"".join(stream))
        commit = self.text("rev-parse", scratch)
        self.run("update-ref", "-d", scratch)
        return commit


def user_identity(folder: Path) -> str:
    """'Name <email>' as the user's own git settings give it in that folder, never guessed from the host."""
    command = ["git", "-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT"]
    git = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if git.returncode:
        raise ForkError("a sign-off needs your git identity. Set it with `git config user.name` and `user.email`.")
    return git.stdout.rpartition(">")[0] + ">"
