"""Proves that each patch's tests show the fault that it declares, and that the patch cures it."""

import json
import platform
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from pathlib import Path, PurePosixPath
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import NamedTuple

from forklib import files, upstream
from forklib.files import Files
from forklib.patch import Patch
from forklib.series import Series
from forklib.subsets import Subsets
from forklib.trees import Outcome, Tree

RESULTS = "build/verified"
_IMPORT_ERROR = re.compile(r"(?:ImportError|ModuleNotFoundError): (.*)")


class Verdict(NamedTuple):
    patch: Patch
    summary: str
    faults: list[str]


class Verifier:
    """Runs a patch's tests on upstream plus what it requires: first without the patch, then with it.

    A run that went as it should is remembered under a hash of all that it read, and isn't made again.
    """

    def __init__(self, root: Path, fresh: bool) -> None:
        self.subsets, self._results, self._fresh = Subsets(root), root / RESULTS, fresh
        packages = sorted({f"{one.name}=={one.version}" for one in distributions()})
        # The installed NeMo is hidden by the tree's, and its version changes with every patch.
        packages = [one for one in packages if not one.replace("-", "_").startswith(upstream.DISTRIBUTION)]
        runner = [files.sha256(Path(__file__).with_name(name).read_bytes()) for name in ("outcomes.py", "trees.py")]
        self._setting = [platform.node(), sys.version, packages, runner, self.subsets.series.pin.text()]

    def verdict(self, patch: Patch, tree: Tree) -> Verdict:
        needs = self.subsets.series.needs(patch)
        after = self.subsets.files_with([*needs, patch])
        before = self.subsets.files_with(needs) | {path: after[path] for path in after if path.startswith("tests/")}
        runs = [(before, [case.selector for case in patch.reproductions]), (after, patch.test_modules)]
        records = [self._record_of(*run) for run in runs]
        known = [not self._fresh and (self._results / record).exists() for record in records]
        without, cured = [
            self._recall(record) if is_known else tree.run_tests(*run)
            for run, record, is_known in zip(runs, records, known, strict=True)
        ]
        faults = [_reproduction_faults(patch, without, self.subsets.series, []), _cure_faults(patch, cured)]
        for record, outcomes, its_faults in zip(records, (without, cured), faults, strict=True):
            if its_faults:
                (self._results / record).unlink(missing_ok=True)
            elif outcomes:
                files.write(self._results, {record: json.dumps(outcomes).encode()})
        passed = sum(outcome.status == "passed" for outcome in cured.values())
        skipped = sum(outcome.status == "skipped" for outcome in cured.values())
        summary = f"{len(without)} fail without it; {passed} pass and {skipped} skip with it"
        is_remembered = any(known) and all(is_known or not run[1] for run, is_known in zip(runs, known, strict=True))
        return Verdict(patch, summary + " (remembered)" * is_remembered, faults[0] + faults[1])

    def _record_of(self, changed: Files, selectors: list[str]) -> str:
        hashes = {path: files.sha256(content) for path, content in changed.items()}
        return files.sha256(json.dumps([self._setting, hashes, selectors], sort_keys=True).encode())

    def _recall(self, record: str) -> dict[str, Outcome]:
        return {test: Outcome(*outcome) for test, outcome in json.loads(files.read(self._results, record)).items()}


def verify(root: Path, names: list[str], jobs: int = 1, fresh: bool = False) -> Iterator[Verdict]:
    verifier = Verifier(root, fresh)
    trees: SimpleQueue[Tree] = SimpleQueue()

    def verdict(patch: Patch) -> Verdict:
        tree = trees.get()
        try:
            return verifier.verdict(patch, tree)
        finally:
            trees.put(tree)

    with TemporaryDirectory(prefix="steady-") as folder, ThreadPoolExecutor(jobs) as pool:
        for number in range(jobs):
            trees.put(Tree(Path(folder, str(number)), verifier.subsets.upstream))
        yield from pool.map(verdict, _chosen(verifier.subsets.series, names))


def reproduce(root: Path, names: list[str]) -> Iterator[Verdict]:
    """Runs the reproduction tests once, on stock."""
    subsets = Subsets(root)
    stack, patches = subsets.series, _chosen(subsets.series, names)
    tests = {path: content for path, content in subsets.files_with(stack.patches).items() if path.startswith("tests/")}
    with TemporaryDirectory(prefix="steady-") as folder:
        selectors = [case.selector for patch in patches for case in patch.reproductions]
        outcomes = Tree(Path(folder), subsets.upstream).run_tests(tests, selectors)
    for patch in patches:
        # On stock, a fault that a required patch cures may strike first.
        tolerated = [case.symptom for other in stack.needs(patch) for case in other.reproductions]
        count = sum(any(case.selects(test) for case in patch.reproductions) for test in outcomes)
        yield Verdict(patch, f"{count} fail on stock", _reproduction_faults(patch, outcomes, stack, tolerated))


def _chosen(stack: Series, names: list[str]) -> list[Patch]:
    return stack.select(names) if names else stack.patches


def _reproduction_faults(
    patch: Patch, outcomes: dict[str, Outcome], stack: Series, tolerated: list[re.Pattern[str]]
) -> list[str]:
    if patch.changes_source and not patch.reproductions:
        return ["it changes NeMo, but no Fails field names a test that shows why"]
    faults = []
    for case in patch.reproductions:
        selected = {test: outcome for test, outcome in outcomes.items() if case.selects(test)}
        if not selected:
            reason = outcomes.get(case.selector.split("::")[0], "no such test")
            faults.append(f"{case.selector} did not run without the patch: {reason}")
        for test, outcome in selected.items():
            if _lacks_our_module(outcome, stack):
                faults.append(f"{test} fails only for want of our own module, which proves nothing: {outcome}")
            elif outcome.status != "failed" or not any(s.search(outcome.message) for s in [case.symptom, *tolerated]):
                faults.append(f"{test} should fail with /{case.symptom.pattern}/ without the patch, but {outcome}")
    return faults


def _lacks_our_module(outcome: Outcome, stack: Series) -> bool:
    paths = [PurePosixPath(path) for patch in stack.patches for path in patch.modules]
    ours = {path.parent.name if path.stem == "__init__" else path.stem for path in paths}
    return any(ours & set(re.findall(r"(\w+)'", text)) for text in _IMPORT_ERROR.findall(outcome.message))


def _cure_faults(patch: Patch, outcomes: dict[str, Outcome]) -> list[str]:
    def acceptable(test: str, outcome: Outcome) -> bool:
        may_skip = not any(case.selects(test) for case in patch.reproductions)
        return outcome.status == "passed" or (outcome.status == "skipped" and may_skip)

    faults = [f"{test} should pass with the patch, but {o}" for test, o in outcomes.items() if not acceptable(test, o)]
    unseen = [case.selector for case in patch.reproductions if not any(map(case.selects, outcomes))]
    return faults + [f"{selector} did not run with the patch" for selector in unseen]
