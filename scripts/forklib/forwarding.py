"""Keeps every released name importable from its old path, with modules that the build writes from one table."""

import re
from collections import defaultdict
from pathlib import Path

from forklib import files
from forklib.errors import ForkError
from forklib.files import Files

TABLE = "patches/moved"
ADAPTERS = "nemo/released"  # names that nothing in the series offers any more; no patch owns them
_ROW = re.compile(r"(nemo[\w.]+)(?::(\w+))? +(nemo[\w.]+)(?::(\w+))?")


def inputs(root: Path) -> list[str]:
    return [TABLE] * (root / TABLE).exists() + adapters(root)


def adapters(root: Path) -> list[str]:
    return files.list_folder(root, ADAPTERS)


def modules(root: Path, package: Files) -> Files:
    """A module at each old path of the table. `package` holds all the other files."""
    statements = defaultdict(list)
    rows = files.decode(files.read(root, TABLE), TABLE).splitlines() if (root / TABLE).exists() else []
    for number, line in enumerate(rows, 1):
        if not (text := line.partition("#")[0].strip()):
            continue
        if not (row := _ROW.fullmatch(text)) or bool(row[2]) != bool(row[4]):
            raise ForkError(f"{TABLE}:{number}: write 'old.module new.module' or 'old.module:name new.module:name'.")
        old, old_name, new, new_name = row.groups()
        if _path(old) in package:
            raise ForkError(f"{TABLE}:{number}: {old} still exists. Import the name in it, or move it all.")
        if _path(new) not in package:
            raise ForkError(f"{TABLE}:{number}: there is no module {new}. Give the path that it has now.")
        names = f"{new_name} as {old_name}" if old_name else "*"
        statements[_path(old)].append(f"from {new} import {names}\n")
    heading = '"""The path that these names had in an earlier release of NeMo Steady. Written by the build."""\n\n'
    written = {path: (heading + "".join(lines)).encode() for path, lines in statements.items()}
    markers = {f"{path.rpartition('/')[0]}/__init__.py" for path in written}
    return written | {path: b"" for path in markers - package.keys() if not _has_others(path, package)}


def _path(module: str) -> str:
    return module.replace(".", "/") + ".py"


def _has_others(marker: str, package: Files) -> bool:
    return any(path.startswith(marker.removesuffix("__init__.py")) for path in package)
