"""Later patches that change our own files."""

import random
import shutil
import zipfile

import pytest

from forklib import amendments
from tests.fork.made_up import write

FIRST = "def product(a, b):\n    return a * b\n"
FINAL = "def product(a, b):\n    return b * a\n\n\ndef square(a):\n    return product(a, a)\n"


@pytest.fixture
def amended(project):
    project.commit("square", "Requires: area", files={"nemo/product.py": FINAL})
    project.fork("save")
    return project


def versions(project):
    shutil.rmtree(project.tree)
    project.fork("open")
    return [project.git("show", f"{commit}:nemo/product.py") for commit in ("HEAD^", "HEAD")]


@pytest.mark.integration
def test_repository_and_wheel_hold_the_final_text_and_open_gives_each_version(amended):
    assert (amended.root / "nemo/product.py").read_text() == FINAL
    assert zipfile.ZipFile(amended.build("wheel")).read("nemo/product.py").decode() == FINAL
    assert versions(amended) == [FIRST, FINAL]


@pytest.mark.integration
def test_edit_in_the_repository_goes_to_the_patch_that_wrote_the_lines(amended):
    def edited(text):
        return "# A heading\n" + text.replace("(a, b):", "(a, b=1):").replace("(a, a)\n", "(a, a)\n    # An end\n")

    write(amended.root, {"nemo/product.py": edited(FINAL)})
    assert versions(amended) == [edited(FIRST), edited(FINAL)]
    assert amended.fork("save") == "saved patches/proposals/square.patch\n"
    assert versions(amended) == [edited(FIRST), edited(FINAL)]


@pytest.mark.unit
@pytest.mark.parametrize("seed", range(20))
def test_any_change_is_undone(seed):
    draw = random.Random(seed)
    lines = ["", "a", "-b", "@@ 1,2", "amends x y", "ü\r"]
    old, new = ("\n".join(draw.choices(lines, k=draw.randrange(12))).encode() for _ in range(2))
    (stored,) = amendments.parse(list(amendments.between("a.py", old, new).lines()), "a.patch", 1)
    assert stored.undo(new) == old
