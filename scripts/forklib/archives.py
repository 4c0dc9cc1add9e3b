"""Packs an assembly as a wheel, an sdist or an editable install.

Entries are sorted, undated and uncompressed, so that the bytes depend on neither the clock nor the zlib in use.
"""

import base64
import csv
import gzip
import hashlib
import io
import tarfile
import zipfile
from pathlib import Path

from forklib import files, forwarding
from forklib.assembly import CHANGELOG, Assembly
from forklib.files import Files

EDITABLE_TREE = "build/editable"
_SDIST_FILES = [CHANGELOG, "LICENSE", "NOTICE", "README.md", "pyproject.toml", "setup.py"]
_UNIX = 3
_START_OF_1980 = 315_532_800  # the earliest time that zip, and so some unpackers, can hold


def write_wheel(assembly: Assembly, folder: Path) -> str:
    return _write_zip(assembly, assembly.package, folder)


def write_editable(assembly: Assembly, root: Path, folder: Path) -> str:
    """Brings the assembled tree under build/ up to date, and writes a wheel that puts it on the path."""
    tree = root / EDITABLE_TREE
    copied = {path: content for path, content in assembly.package.items() if path not in assembly.modules}
    for entry in list(tree.rglob("*")):
        leftover = entry.is_file() and entry.relative_to(tree).as_posix() not in copied
        if entry.is_symlink() or (leftover and entry.parent.name != "__pycache__"):
            entry.unlink()
    # Unchanged files keep their time, and so their compiled forms stay valid.
    files.write(tree, {path: copied[path] for path in files.outdated(tree, copied)})
    for path in assembly.modules:
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).symlink_to(root / path)
    return _write_zip(assembly, {"nemo_steady_editable.pth": f"{tree}\n".encode()}, folder)


def write_sdist(assembly: Assembly, root: Path, folder: Path) -> str:
    """Packs what a build reads. Upstream is not in it: building the sdist fetches the wheel again."""
    builder = [path for path in files.list_folder(root, "scripts/forklib") if path.endswith(".py")]
    paths = [*_SDIST_FILES, *builder, *assembly.series.definition(), *assembly.modules, *forwarding.inputs(root)]
    tree = {path: files.read(root, path) for path in paths} | {"PKG-INFO": assembly.dist_info["METADATA"]}
    filename = f"{assembly.name}.tar.gz"
    with (
        gzip.GzipFile(folder / filename, "wb", compresslevel=0, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as sdist,
    ):
        for path, content in sorted(tree.items()):
            entry = tarfile.TarInfo(f"{assembly.name}/{path}")
            entry.size, entry.mtime = len(content), _START_OF_1980
            sdist.addfile(entry, io.BytesIO(content))
    return filename


def _write_zip(assembly: Assembly, payload: Files, folder: Path) -> str:
    dist_info = f"{assembly.name}.dist-info"
    tree = dict(sorted(payload.items()))
    tree |= {f"{dist_info}/{path}": content for path, content in sorted(assembly.dist_info.items())}
    tree[f"{dist_info}/RECORD"] = _record(tree, f"{dist_info}/RECORD")
    tags = assembly.series.pin.wheel.filename.split("-", 2)[2]
    filename = f"{assembly.name}-{tags}"
    with zipfile.ZipFile(folder / filename, "w") as wheel:
        for path, content in tree.items():
            entry = zipfile.ZipInfo(path)
            entry.create_system, entry.external_attr = _UNIX, 0o100644 << 16
            wheel.writestr(entry, content)
    return filename


def _record(tree: Files, own_path: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for path, content in tree.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        rows.writerow([path, f"sha256={digest}", len(content)])
    rows.writerow([own_path, "", ""])
    return text.getvalue().encode()
