"""The pinned upstream release: finding its two archives, checking them and reading them."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from forklib import files
from forklib.errors import ForkError
from forklib.files import Files

DISTRIBUTION = "nemo_toolkit"
PIN_FILE = "requirements/upstream.sha256"
CACHE = "build/upstream"
WHEEL_VARIABLE = "NEMO_UPSTREAM_WHEEL"
SDIST_VARIABLE = "NEMO_UPSTREAM_SDIST"

# uv hands its environment to a build, but only pip's variables reach the pip that the build starts.
_UV_EQUIVALENTS = {
    "PIP_INDEX_URL": ("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
    "PIP_EXTRA_INDEX_URL": ("UV_INDEX", "UV_EXTRA_INDEX_URL"),
    "PIP_FIND_LINKS": ("UV_FIND_LINKS",),
    "PIP_TRUSTED_HOST": ("UV_INSECURE_HOST",),
}


@dataclass(frozen=True)
class Archive:
    filename: str
    sha256: str


@dataclass(frozen=True)
class Pin:
    version: str
    wheel: Archive
    sdist: Archive

    def text(self) -> str:
        return "".join(f"{archive.sha256}  {archive.filename}\n" for archive in (self.wheel, self.sdist))


def parse_pin(text: str) -> Pin:
    match = re.fullmatch(r"([0-9a-f]{64})  (\w+-([^-\s]+)-\S+\.whl)\n([0-9a-f]{64})  (\S+\.tar\.gz)", text.strip())
    if not match:
        raise ForkError(f"{PIN_FILE}: expected sha256sum lines for a wheel and an sdist. Restore it from git.")
    return Pin(match[3], Archive(match[2], match[1]), Archive(match[5], match[4]))


def read_pin(root: Path) -> Pin:
    return parse_pin(files.decode(files.read(root, PIN_FILE), PIN_FILE))


def pin_release(version: str, cache: Path) -> Pin:
    """Brings another release into the cache, and pins what arrived."""
    paths = []
    for binary, variable, ending in ((True, WHEEL_VARIABLE, r"-.*\.whl"), (False, SDIST_VARIABLE, r"\.tar\.gz")):
        given = _given_file(variable)
        # The variable may just as well name the release that the series is leaving.
        if given and re.fullmatch(rf"{DISTRIBUTION}-{re.escape(version)}{ending}", given.name):
            files.write(cache, {given.name: given.read_bytes()})
            paths.append(cache / given.name)
        else:
            paths.append(_download(version, cache, binary))
    return parse_pin("".join(f"{files.sha256(path.read_bytes())}  {path.name}\n" for path in paths))


def read_wheel(pin: Pin, cache: Path) -> Files:
    with zipfile.ZipFile(_obtain(pin, cache, binary=True)) as wheel:
        return {entry.filename: wheel.read(entry) for entry in wheel.infolist() if not entry.is_dir()}


def read_sdist(pin: Pin, cache: Path) -> tuple[Files, set[str]]:
    """The files, and which of them are executable."""
    tree, executables = {}, set()
    with tarfile.open(_obtain(pin, cache, binary=False)) as sdist:
        for member in sdist:
            if member.isfile() and (content := sdist.extractfile(member)):
                path = member.name.split("/", 1)[1]
                tree[path] = content.read()
                if member.mode & 0o100:
                    executables.add(path)
    return tree, executables


def unpack_stock(root: Path) -> Path:
    """Unpacks the pinned wheel. With that folder first on PYTHONPATH, Python imports stock."""
    pin = read_pin(root)
    folder = root / f"build/stock-{pin.version}"
    wheel = read_wheel(pin, root / CACHE)
    files.write(folder, {path: wheel[path] for path in files.outdated(folder, wheel)})
    return folder


def _obtain(pin: Pin, cache: Path, binary: bool) -> Path:
    archive, variable = (pin.wheel, WHEEL_VARIABLE) if binary else (pin.sdist, SDIST_VARIABLE)
    path = cache / archive.filename
    # A variable left over from the previous pin must not block a release that `rebase` has just cached.
    if path.is_file() and files.sha256(path.read_bytes()) == archive.sha256:
        return path
    path = _given_file(variable) or _download(pin.version, cache, binary)
    if (found := files.sha256(path.read_bytes())) != archive.sha256:
        raise ForkError(
            f"{path} has sha256 {found}, but {PIN_FILE} pins {archive.sha256}. "
            f"Get {archive.filename} from PyPI and set {variable} to its path."
        )
    return path


def _given_file(variable: str) -> Path | None:
    if not (given := os.environ.get(variable)):
        return None
    # Installers run the build in the source folder; PWD is still where the user typed the command.
    path = Path(os.environ.get("PWD", ""), Path(given).expanduser())
    if not path.is_file():
        raise ForkError(f"{variable} names {path}, which is not a file. Give the full path of upstream's archive.")
    return path


def _download(version: str, cache: Path, binary: bool) -> Path:
    kind, variable = ("wheel", WHEEL_VARIABLE) if binary else ("sdist", SDIST_VARIABLE)
    remedy = f"download the {kind} of {DISTRIBUTION} {version} yourself and set {variable} to its path"
    if not importlib.util.find_spec("pip"):
        raise ForkError(f"{sys.executable} has no pip to fetch upstream with. Install pip, or {remedy}.")
    with tempfile.TemporaryDirectory() as folder:
        only = "--only-binary=:all:" if binary else f"--no-binary={DISTRIBUTION}"
        # '==' would also match a wheel of the fork, whose version differs only after the '+'.
        arguments = ["download", "--no-deps", only, "--dest", folder, f"{DISTRIBUTION}==={version}"]
        pip = subprocess.run(
            [sys.executable, "-m", "pip", *arguments], env=_pip_environment(), capture_output=True, text=True
        )
        if pip.returncode:
            raise ForkError(
                f"pip could not download {DISTRIBUTION} {version}. It reads PIP_INDEX_URL and pip.conf, but not the "
                f"installer's command line. Set one of those, or {remedy}. pip said:\n{pip.stderr.strip()}"
            )
        (download,) = Path(folder).iterdir()
        cache.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(download, cache / download.name))


def _pip_environment() -> dict[str, str]:
    environment = dict(os.environ)
    for pip_name, uv_names in _UV_EQUIVALENTS.items():
        listed = " ".join(environment.get(name, "") for name in uv_names)
        if pip_name == "PIP_FIND_LINKS":
            listed = listed.replace(",", " ")
        values = [re.sub(r"^[\w.-]+=", "", value) for value in listed.split()]  # uv allows name=url
        if values and pip_name == "PIP_INDEX_URL":
            environment.setdefault(pip_name, values[0])
        elif values:
            environment[pip_name] = " ".join([*environment.get(pip_name, "").split(), *values])
    # The user's constraints may pin the fork, and we check the hash ourselves. An empty value would let pip.conf's in.
    environment.update(PIP_CONSTRAINT=os.devnull, PIP_REQUIRE_HASHES="0", PIP_REQUIRE_VIRTUALENV="0")
    # pip reads an sdist's metadata, and upstream appends the commit of any enclosing repository to its version.
    environment["NO_VCS_VERSION"] = "1"
    return environment
