"""Sets of files, held in memory as {relative POSIX path: content}."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from forklib.errors import ForkError

Files = dict[str, bytes]


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read(root: Path, name: str) -> bytes:
    try:
        return (root / name).read_bytes()
    except OSError as error:
        raise ForkError(f"can't read {name} ({error.strerror}). Restore it from git.") from None


def decode(content: bytes, name: str) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ForkError(f"{name}:{line}: not UTF-8 text, and the series stores nothing else.") from None


def list_folder(root: Path, folder: str) -> list[str]:
    """The files below root/folder, less Python's caches and the hidden and backup files of editors."""
    found = (path.relative_to(root) for path in (root / folder).rglob("*") if path.is_file())
    return sorted(
        path.as_posix()
        for path in found
        if not any(part == "__pycache__" or part.startswith(".") or part.endswith("~") for part in path.parts)
    )


def outdated(root: Path, files: Mapping[str, bytes]) -> list[str]:
    """Those of the files that root lacks, or has with other content."""
    return [name for name in files if not (root / name).is_file() or (root / name).read_bytes() != files[name]]


def write(root: Path, files: Mapping[str, bytes]) -> None:
    """Replaces each file in one step, so that an interruption leaves none half written."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        partial.write_bytes(content)
        partial.replace(path)
