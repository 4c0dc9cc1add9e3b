"""Proves that each patch's tests show the fault that it declares, and that the patch cures it."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from forklib import files
from forklib.errors import ForkError
from forklib.export import Mails
from forklib.history import History, scratch_history
from forklib.patch import Patch

_IMPORT_ERROR = re.compile(r"(?:ImportError|ModuleNotFoundError): (.*)")


class Outcome(NamedTuple):
    status: str
    message: str

    def __str__(self) -> str:
        excerpt = "\n    ".join(self.message.strip().splitlines()[-15:])
        return f"{self.status}\n    {excerpt}".rstrip()


class Verdict(NamedTuple):
    patch: Patch
    summary: str
    faults: list[str]


def verify(root: Path, names: list[str]) -> Iterator[Verdict]:
    """Runs each patch's tests on upstream plus what it requires: first without the patch, then with its mail."""
    with scratch_history(root) as history:
        mails, tree = Mails(history), history.repository.path
        for patch in _chosen(history, names):
            mails.check_out(patch.requires)
            _copy_tests([patch], root, tree)
            without = _run_tests(tree, [case.selector for case in patch.reproductions])
            faults = _reproduction_faults(patch, without, history, tolerated=[])

            mails.check_out([*patch.requires, patch.name])
            cured = _run_tests(tree, patch.test_modules)
            faults += _cure_faults(patch, cured)
            passed = sum(outcome.status == "passed" for outcome in cured.values())
            skipped = sum(outcome.status == "skipped" for outcome in cured.values())
            yield Verdict(patch, f"{len(without)} fail without it; {passed} pass and {skipped} skip with it", faults)


def reproduce(root: Path, names: list[str]) -> Iterator[Verdict]:
    """Runs the reproduction tests once, on stock."""
    with scratch_history(root) as history:
        patches, tree = _chosen(history, names), history.repository.path
        Mails(history).check_out([])
        _copy_tests(history.series.patches, root, tree)
        outcomes = _run_tests(tree, [case.selector for patch in patches for case in patch.reproductions])
        for patch in patches:
            # On stock, a fault that a required patch cures may strike first.
            tolerated = [
                case.symptom for other in history.series.select(patch.requires) for case in other.reproductions
            ]
            count = sum(any(case.selects(test) for case in patch.reproductions) for test in outcomes)
            yield Verdict(patch, f"{count} fail on stock", _reproduction_faults(patch, outcomes, history, tolerated))


def _chosen(history: History, names: list[str]) -> list[Patch]:
    return history.series.select(names) if names else history.series.patches


def _copy_tests(patches: list[Patch], root: Path, tree: Path) -> None:
    files.write(tree, {path: files.read(root, path) for patch in patches for path in patch.test_files})


def _run_tests(tree: Path, selectors: list[str]) -> dict[str, Outcome]:
    if not selectors:
        return {}
    # Upstream's repository has this file and its sdist doesn't. Without it, any installed `tests` package would win.
    (tree / "tests/__init__.py").touch()
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join([str(tree), str(Path(__file__).parents[1])]))
    # The tree is rewritten between runs, faster than the timestamps in compiled files can tell.
    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    with TemporaryDirectory() as folder:
        record = Path(folder, "outcomes.json")
        options = ["-p", "forklib.outcomes", f"--outcomes={record}", "-o", "addopts=", f"--rootdir={tree}"]
        command = [sys.executable, "-m", "pytest", *options, "--continue-on-collection-errors", *selectors]
        pytest = subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True, errors="replace")
        outcomes = json.loads(record.read_text()) if record.exists() else {}
    if not outcomes:
        raise ForkError(
            f"pytest ran none of {', '.join(selectors)}. Check the Fails fields, and use the Python that "
            f"`make install` sets up. It said:\n{(pytest.stdout + pytest.stderr)[-2000:]}"
        )
    return {test: Outcome(*outcome) for test, outcome in outcomes.items()}


def _reproduction_faults(
    patch: Patch, outcomes: dict[str, Outcome], history: History, tolerated: list[re.Pattern[str]]
) -> list[str]:
    if (patch.edits or patch.modules) and not patch.reproductions:
        return ["it changes NeMo, but no Fails field names a test that shows why"]
    faults = []
    for case in patch.reproductions:
        selected = {test: outcome for test, outcome in outcomes.items() if case.selects(test)}
        if not selected:
            reason = outcomes.get(case.selector.split("::")[0], "no such test")
            faults.append(f"{case.selector} did not run without the patch: {reason}")
        for test, outcome in selected.items():
            if _lacks_our_module(outcome, history):
                faults.append(f"{test} fails only for want of our own module, which proves nothing: {outcome}")
            elif outcome.status != "failed" or not any(s.search(outcome.message) for s in [case.symptom, *tolerated]):
                faults.append(f"{test} should fail with /{case.symptom.pattern}/ without the patch, but {outcome}")
    return faults


def _lacks_our_module(outcome: Outcome, history: History) -> bool:
    paths = [PurePosixPath(path) for patch in history.series.patches for path in patch.modules]
    ours = {path.parent.name if path.stem == "__init__" else path.stem for path in paths}
    return any(ours & set(re.findall(r"(\w+)'", text)) for text in _IMPORT_ERROR.findall(outcome.message))


def _cure_faults(patch: Patch, outcomes: dict[str, Outcome]) -> list[str]:
    def acceptable(test: str, outcome: Outcome) -> bool:
        may_skip = not any(case.selects(test) for case in patch.reproductions)
        return outcome.status == "passed" or (outcome.status == "skipped" and may_skip)

    faults = [f"{test} should pass with the patch, but {o}" for test, o in outcomes.items() if not acceptable(test, o)]
    unseen = [case.selector for case in patch.reproductions if not any(map(case.selects, outcomes))]
    return faults + [f"{selector} did not run with the patch" for selector in unseen]
