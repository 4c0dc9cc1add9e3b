import shutil
import sys

import pytest

from tests.fork.made_up import ROOT, SHAPES, write

pytestmark = pytest.mark.integration

ROW = "| [area](../patches/proposals/area.patch) | Bad area | A slip | [12](https://example.org/issues/12) |\n"
SENTENCE = SHAPES.split('"""')[1]


@pytest.mark.parametrize(
    "changes, message",
    [
        ({}, None),
        ({"docs/patches.md": ROW.replace("A slip", "Fate")}, f"should be:\n{ROW}"),
        ({"docs/patches.md": ROW + ROW.replace("area", "gone")}, "the table doesn't match"),
        ({"tests/test_stray.py": ""}, "tests/test_stray.py: no patch owns it"),
        ({"docs/a.md": "Ours.\n" + SENTENCE.replace(" with ", "\n> with ")}, "docs/a.md:2: repeats upstream's nemo/"),
        ({"nemo/product.py": SHAPES.split("\n", 1)[1].replace("    ", "  ")}, "nemo/product.py:3: repeats upstream's"),
    ],
)
def test_check(project, changes, message):
    write(project.root, {"docs/patches.md": ROW} | changes)
    assert (message or "no faults") in project.fork("check", ok=not message)


def test_tests_refuse_a_stale_assembly(project):
    shutil.copy(ROOT / "tests/conftest.py", project.root / "tests")
    project.build("editable")
    pytest_command = [sys.executable, "-m", "pytest", "-o", "addopts=", "tests/test_area.py"]  # without our plugin
    options = {"cwd": project.root, "PYTHONPATH": project.root / "build/editable"}
    assert "1 passed" in project.run(*pytest_command, **options)
    project.edit("len(shapes)", "0")
    project.amend()
    project.fork("save")
    assert "is stale: nemo/shapes.py" in project.run(*pytest_command, ok=False, **options)


@pytest.mark.parametrize(
    "fields, lines, message",
    [
        (["Folder: upstream/shapes"], 401, "it has 401 source lines with what it requires"),
        (["Folder: upstream/shapes", "Requires: base"], 301, "it has 401 source lines with what it requires"),
        (["Budget: 10 source lines, 0 test lines"], 11, "it has 11 source and 0 test lines"),
        (["Budget: 10 source lines, 0 test lines", "Requires: base"], 1, "stands alone"),
        (["Folder: fork"], 1, "why upstream won't have it"),
        (["Competes: https://example.org/pull/3"], 1, "how this patch differs"),
        ([], 1, "add a 'Repro:' field"),
    ],
)
def test_patch_that_does_not_fit_its_layer_is_reported(project, fields, lines, message):
    write(project.root, {"docs/patches.md": ROW})
    described = "Repro: go()", "Failure: It stops."
    project.commit("base", "Folder: upstream/shapes", *described, files={"nemo/base.py": "x = 1\n" * 100})
    project.commit("large", *fields, files={"nemo/large.py": "x = 1\n" * lines})
    project.fork("save")
    output = project.fork("check", ok=False)
    assert message in output and "base.patch: " not in output
