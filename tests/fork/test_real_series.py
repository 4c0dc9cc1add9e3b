"""This repository's own series, on the real upstream release that `make install` has cached."""

import re
from importlib.metadata import version

import pytest

from forklib import checks, export, history, series
from tests.fork.made_up import ROOT

pytestmark = pytest.mark.integration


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
        paths = [*patch.owned, *(file.path for file in patch.edits)]
        assert all(sorted(re.findall(r"(?m)^diff --git a/(\S+)", mail)) == sorted(paths) for mail in mails)


def test_owned_source_has_the_licence_header():
    for path in (path for patch in series.load(ROOT).patches for path in patch.owned if path.endswith(".py")):
        assert "# SPDX-License-Identifier: Apache-2.0" in (ROOT / path).read_text().splitlines()[:3], path


def test_installed_version_is_the_forks():
    assert re.fullmatch(rf"{series.load(ROOT).pin.version}\+steady\.\d+\.g[0-9a-f]{{12}}", version("nemo_toolkit"))
