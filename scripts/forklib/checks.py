"""The rules that the repository as a whole has to keep."""

from pathlib import Path

from forklib import assembly, files, layers, upstream
from forklib.originality import borrowed_passages
from forklib.patch import LAYERS, Patch
from forklib.series import Series
from forklib.subsets import Subsets

PATCH_TABLE = "docs/patches.md"
_FORK_TESTS = ("tests/fork/", "tests/__init__.py", "tests/conftest.py")
_OUR_FOLDERS = (".ci", "docs", "examples", "nemo", "patches", "requirements", "scripts", "tests")


def faults(root: Path) -> list[str]:
    cache = root / upstream.CACHE
    stack = assembly.assemble(root, cache).series  # refuses an unlisted patch, an unowned module and a misfit
    paths = [path for folder in _OUR_FOLDERS for path in _paths_in(root, folder)]
    # Both projects use the same licence, word for word.
    paths += [path.name for path in root.iterdir() if path.is_file() and path.name != "LICENSE"]
    ours = {path: files.read(root, path) for path in paths}
    if found := _unowned_tests(stack, root):
        return found  # the series can't be read with a test missing
    subsets = Subsets(root)
    return layers.faults(subsets) + _table_faults(stack, root) + borrowed_passages(ours, subsets.upstream)


def table_row(patch: Patch) -> str:
    links = [f"[{url.rsplit('/', 1)[-1]}]({url})" for url in patch.values("Bug") + patch.values("Related")]
    link_cell = "fork-only" if patch.fork_only else ", ".join(links) or "none"
    cells = [f"[{patch.name}](../{patch.path})", patch.value("Symptom"), patch.value("Cause"), link_cell]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _paths_in(root: Path, folder: str) -> list[str]:
    return [f"{folder}/{path}" for path in files.list_folder(root / folder, "")]


def _unowned_tests(stack: Series, root: Path) -> list[str]:
    owned = {path for patch in stack.patches for path in patch.test_files}
    present = files.list_folder(root, "tests")
    unowned = [path for path in present if path not in owned and not path.startswith(_FORK_TESTS)]
    found = [
        f"{path}: no patch owns it. Commit it in the work tree and save, or move it to tests/fork/."
        for path in unowned
    ]
    return found + [f"{path}: a patch owns it, but it is missing." for path in sorted(owned - set(present))]


def _table_faults(stack: Series, root: Path) -> list[str]:
    lines = files.decode(files.read(root, PATCH_TABLE), PATCH_TABLE).splitlines()
    by_folder = sorted(stack.patches, key=lambda patch: (LAYERS.index(patch.layer), patch.folder))
    expected = [table_row(patch) for patch in by_folder]
    if [line for line in lines if line.startswith("| [")] == expected:
        return []
    return [f"{PATCH_TABLE}: the table doesn't match patches/. Its rows should be:\n" + "\n".join(expected)]
