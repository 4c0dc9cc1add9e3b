"""The PEP 517 and PEP 660 hooks, which assemble nemo_toolkit from the pinned upstream wheel. Standard library only."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "scripts"))

from forklib import archives, assembly, upstream  # noqa: E402
from forklib.errors import ForkError  # noqa: E402


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Ends the build with the message alone: installers print it, and a traceback would bury it."""
    try:
        yield
    except ForkError as error:
        raise SystemExit(f"NeMo Steady can't be built: {error}") from None


def _assemble_without_cache() -> assembly.Assembly:
    # The source folder may be read-only.
    with tempfile.TemporaryDirectory() as downloads:
        return assembly.assemble(ROOT, Path(downloads))


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    return [] if os.environ.get(upstream.WHEEL_VARIABLE) else ["pip"]


get_requires_for_build_sdist = get_requires_for_build_editable = get_requires_for_build_wheel


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    with _plain_errors():
        return archives.write_wheel(_assemble_without_cache(), Path(wheel_directory))


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    with _plain_errors():
        return archives.write_sdist(_assemble_without_cache(), ROOT, Path(sdist_directory))


def build_editable(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    with _plain_errors():
        return archives.write_editable(assembly.assemble(ROOT, ROOT / upstream.CACHE), ROOT, Path(wheel_directory))


if __name__ == "__main__":
    sys.exit("setup.py is a build backend, not a command. Run: pip install '.[asr]'")
