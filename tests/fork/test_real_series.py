"""This repository's own series, on the real upstream release that `make install` has cached."""

import re
import subprocess
from collections import Counter
from importlib.metadata import version

import pytest

from forklib import checks, export, history, series
from tests.fork.made_up import ROOT

pytestmark = pytest.mark.integration

HEADLINE_BUDGETS = {
    "fused-wer-deadlock": (130, 200),
    "picklable-tokenizer": (130, 100),
    "worker-settings": (150, 120),
    "forked-workers": (60, 100),
    "numba-driver-check": (100, 180),
    "duration-guard": (200, 150),
    "packed-manifest": (400, 180),
}


def test_repository_keeps_its_rules():
    assert checks.faults(ROOT) == []


def test_stored_patches_are_what_save_would_write():
    with history.scratch_history(ROOT) as opened:
        saved, owned = history.read_series(opened.repository, opened.tip)
    for path, content in (saved.definition() | owned).items():
        assert (ROOT / path).read_bytes() == content, path


def test_every_patch_exports_and_applies(tmp_path):
    export.export(ROOT, tmp_path, [], signoff=False)
    for patch in series.load(ROOT).patches:
        mails = [path.read_text() for path in tmp_path.glob(f"????-{patch.name}.patch")]
        assert len(mails) == (0 if patch.fork_only else 1)
        paths = [*patch.our_files, *(file.path for file in patch.edits)]
        assert all(sorted(re.findall(r"(?m)^diff --git a/(\S+)", mail)) == sorted(paths) for mail in mails)


@pytest.mark.parametrize("name, source, tests", [(name, *budget) for name, budget in HEADLINE_BUDGETS.items()])
def test_headline_fix_exports_alone_within_its_budget(tmp_path, name, source, tests):
    export.export(ROOT, tmp_path, [name], signoff=False)
    (mail,) = tmp_path.glob("*.patch")
    counts = subprocess.check_output(["git", "apply", "--numstat", mail], cwd=tmp_path, text=True)
    lines = Counter()
    for added, removed, path in map(str.split, counts.splitlines()):
        lines[path.startswith("tests/")] += int(added) + int(removed)
    assert 0 < lines[False] <= source and 0 < lines[True] <= tests


def test_upstream_layer_has_fifty_fixes():
    assert sum(patch.layer == "upstream" and patch.changes_source for patch in series.load(ROOT).patches) >= 50


def test_owned_source_has_the_licence_header():
    for path in (path for patch in series.load(ROOT).patches for path in patch.owned if path.endswith(".py")):
        assert "# SPDX-License-Identifier: Apache-2.0" in (ROOT / path).read_text().splitlines()[:3], path


def test_installed_version_is_the_forks():
    assert re.fullmatch(rf"{series.load(ROOT).pin.version}\+steady\.\d+\.g[0-9a-f]{{12}}", version("nemo_toolkit"))
