"""A folder that holds upstream with some patches, and runs pytest there."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from forklib import files
from forklib.errors import ForkError
from forklib.files import Files


class Outcome(NamedTuple):
    status: str
    message: str

    def __str__(self) -> str:
        excerpt = "\n    ".join(self.message.strip().splitlines()[-15:])
        return f"{self.status}\n    {excerpt}".rstrip()


class Tree:
    """Used for one run after another, so that NeMo is compiled once and not for each."""

    def __init__(self, folder: Path, upstream: Files) -> None:
        # Upstream's repository has this file and its sdist doesn't. Without it, any installed `tests` would win.
        self.folder, self._upstream = folder, upstream | {"tests/__init__.py": b""}

    def run_tests(self, changed: Files, selectors: list[str]) -> dict[str, Outcome]:
        if not selectors:
            return {}
        self._hold(self._upstream | changed)
        environment = dict(os.environ, PYTHONPATH=os.pathsep.join([str(self.folder), str(Path(__file__).parents[1])]))
        for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"):
            environment.pop(name, None)
        environment.setdefault("OMP_NUM_THREADS", "1")
        with TemporaryDirectory() as scratch:
            record = Path(scratch, "outcomes.json")
            options = ["-p", "forklib.outcomes", f"--outcomes={record}", "-o", "addopts=", f"--rootdir={self.folder}"]
            options += [f"--basetemp={scratch}/t", "--continue-on-collection-errors"]
            command = [sys.executable, "-m", "pytest", *options, *selectors]
            pytest = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True)
            outcomes = json.loads(record.read_text()) if record.exists() else {}
        if not outcomes:
            raise ForkError(
                f"pytest ran none of {', '.join(selectors)}. Check the Fails fields, and use the Python that "
                f"`make install` sets up. It said:\n{(pytest.stdout + pytest.stderr).decode(errors='replace')[-2000:]}"
            )
        return {test: Outcome(*outcome) for test, outcome in outcomes.items()}

    def _hold(self, wanted: Files) -> None:
        outdated = files.outdated(self.folder, wanted)
        for path in [*outdated, *(set(files.list_folder(self.folder, "")) - wanted.keys())]:
            file = self.folder / path
            # A file is rewritten faster than the timestamp in its compiled form can tell.
            for stale in [file, *file.parent.glob(f"__pycache__/{file.stem}.*")]:
                stale.unlink(missing_ok=True)
        for folder in sorted(filter(Path.is_dir, self.folder.rglob("*")), reverse=True):
            if not any(folder.iterdir()):  # or it would import as a namespace package
                folder.rmdir()
        files.write(self.folder, {path: wanted[path] for path in outdated})
