"""The installed files, worked out in memory from the upstream wheel, the patches and our modules."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from forklib import commands, dependencies, files, forwarding, series, upstream
from forklib.errors import ForkError
from forklib.files import Files

CHANGELOG = "CHANGELOG.md"
PATCH_LIST = "nemo/patches.txt"  # for nemo-doctor, which must tell the patches of any copy
_COMMENT_SIGNS = {".py": "#", ".yaml": "#", ".yml": "#", ".sh": "#", ".cpp": "//", ".cu": "//", ".h": "//"}


@dataclass
class Assembly:
    series: series.Series
    version: str
    modules: list[str]  # the files of `package` that the repository holds
    package: Files
    dist_info: Files  # without RECORD, which depends on how the files are packed

    @property
    def name(self) -> str:
        return f"{upstream.DISTRIBUTION}-{self.version}"


def assemble(root: Path, cache: Path) -> Assembly:
    stack = series.load(root)
    stack.require_complete(root)
    package, dist_info = _split(upstream.read_wheel(stack.pin, cache))
    header, _, description = dist_info["METADATA"].decode().partition("\n\n")
    headers = header.rstrip("\n").split("\n")

    editors = defaultdict(list)
    for patch in stack.patches:
        # Edits elsewhere, such as to upstream's pyproject.toml, are for the pull request alone.
        changed = series.edited_files(patch, package, under="nemo/")
        for path in changed:
            editors[path].append(patch.name)
        package |= changed | {path: files.read(root, path) for path in patch.modules}
        headers = dependencies.apply(patch, headers)
        commands.install(patch, package, dist_info)
    package |= {path: files.read(root, path) for path in forwarding.adapters(root)}
    package |= forwarding.modules(root, package)
    package[PATCH_LIST] = "".join(f"{patch.name}\n" for patch in stack.patches).encode()
    for path, names in editors.items():
        package[path] = _marked_as_changed(path, package[path], names)

    notice = files.read(root, "NOTICE").decode()
    listing = "".join(f"{path}: {', '.join(names)}\n" for path, names in sorted(editors.items()))
    dist_info["licenses/NOTICE.steady"] = (
        f"{notice}\nChanged files, and the patches that change them:\n{listing}".encode()
    )
    dist_info["METADATA"] = "\n".join([*headers, "License-File: NOTICE.steady", "", notice, description]).encode()

    version = f"{stack.pin.version}+steady.{_release_number(root)}.g{_content_hash(package | dist_info)}"
    dist_info["METADATA"] = re.sub(
        rb"(?m)^Version: .*", f"Version: {version}".encode(), dist_info["METADATA"], count=1
    )
    modules = [path for patch in stack.patches for path in patch.modules] + forwarding.adapters(root)
    return Assembly(stack, version, modules, package, dist_info)


def differences(assembly: Assembly, site: Path) -> list[str]:
    """The paths at which the nemo package in the folder `site` is not this assembly."""
    present = set(files.list_folder(site, "nemo"))
    extra = [path for path in present - assembly.package.keys() if path.endswith(".py")]
    return sorted(extra + files.outdated(site, assembly.package))


def _split(wheel: Files) -> tuple[Files, Files]:
    package, dist_info = {}, {}
    for path, content in wheel.items():
        folder, _, rest = path.partition("/")
        if not folder.endswith(".dist-info"):
            package[path] = content
        elif rest != "RECORD":
            dist_info[rest] = content
    return package, dist_info


def _marked_as_changed(path: str, content: bytes, names: list[str]) -> bytes:
    """Apache-2.0, section 4(b), asks a changed file to say so. Data files have no comments; the notice lists them."""
    sign = _COMMENT_SIGNS.get(PurePosixPath(path).suffix)
    if not sign:
        return content
    mark = f"{sign} Changed by NeMo Steady, which is not an NVIDIA release. Patches: {', '.join(names)}\n"
    must_stay_first = re.match(rb"(#!.*\n)?(#.*coding[:=].*\n)?", content)
    position = must_stay_first.end() if must_stay_first else 0
    return content[:position] + mark.encode() + content[position:]


def _release_number(root: Path) -> int:
    # Not a commit count: an sdist or a shallow clone has to arrive at the same number.
    heading = re.search(rb"(?m)^## steady\.(\d+)\b", files.read(root, CHANGELOG))
    if not heading:
        raise ForkError(
            f"{CHANGELOG} has no '## steady.<n>' heading, and the version takes its number from the first."
        )
    return int(heading[1])


def _content_hash(tree: Files) -> str:
    """pip keeps the installed code when the version is the same, so any change of content has to change it."""
    listing = "".join(f"{files.sha256(content)} {path}\n" for path, content in sorted(tree.items()))
    return files.sha256(listing.encode())[:12]
