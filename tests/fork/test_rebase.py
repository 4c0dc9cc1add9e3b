import zipfile

import pytest

from tests.fork.made_up import SHAPES, publish, snapshot

pytestmark = pytest.mark.integration

CLASHING = SHAPES.replace("return width + height", "return sum([width, height])", 1)


def built_shapes(project):
    path = project.build("wheel")
    with zipfile.ZipFile(path) as wheel:
        return path.name.split("+")[0], wheel.read("nemo/shapes.py").decode()


def test_series_moves_to_a_release_whose_lines_shifted(project):
    pin = publish(project.index, "2.0", "import math\n\n" + SHAPES.replace("len(shapes)", "len(set(shapes))"))
    project.fork("rebase", "2.0")
    assert (project.root / "requirements/upstream.sha256").read_text() == pin
    name, shapes = built_shapes(project)
    assert name == "nemo_toolkit-2.0"
    assert "product(width, height)" in shapes and "len(set(shapes))" in shapes
    assert "ok     area" in project.fork("verify")


def test_conflict_stops_and_save_finishes_the_move(project):
    publish(project.index, "2.0", CLASHING)
    before = snapshot(project.root)
    assert '"Fix area" conflicts with 2.0 in nemo/shapes.py' in project.fork("rebase", "2.0", ok=False)
    assert snapshot(project.root) == before

    (project.tree / "nemo/shapes.py").write_text(CLASHING.replace("sum([width, height])", "width * height"))
    project.git("add", "--all")
    project.git("rebase", "--continue")
    project.fork("save")
    name, shapes = built_shapes(project)
    assert name == "nemo_toolkit-2.0"
    assert "width * height" in shapes


def test_aborted_rebase_leaves_the_old_release(project):
    publish(project.index, "2.0", CLASHING)
    before = snapshot(project.root)
    project.fork("rebase", "2.0", ok=False)
    project.git("rebase", "--abort")
    assert project.fork("save") == "nothing to save\n"
    assert snapshot(project.root) == before


def test_patches_that_upstream_took_are_reported(project):
    project.edit("len(shapes)", "len(list(shapes))")
    project.commit("count")
    project.fork("save")
    merged = {path: (project.tree / path).read_text() for path in ("nemo/shapes.py", "nemo/product.py")}
    publish(project.index, "2.0", more=merged)
    output = project.fork("rebase", "2.0")
    assert "count was dropped" in output and "area has no edits left" in output
    assert not (project.root / "patches/proposals/count.patch").exists()
    assert not (project.root / "nemo/product.py").exists()


@pytest.mark.parametrize("version, message", [("9.9", "could not download nemo_toolkit 9.9"), ("1.0", "already on")])
def test_release_must_be_another_one_that_exists(project, version, message):
    before = snapshot(project.root)
    assert message in project.fork("rebase", version, ok=False)
    assert snapshot(project.root) == before


def test_new_release_can_be_given_offline(project):
    pin = publish(project.index, "2.0")
    wheel, sdist = (project.index / line.split()[1] for line in pin.splitlines())
    project.fork("rebase", "2.0", PIP_FIND_LINKS=None, NEMO_UPSTREAM_WHEEL=wheel, NEMO_UPSTREAM_SDIST=sdist)
    assert (project.root / "requirements/upstream.sha256").read_text() == pin


def test_absorbed_requirement_says_how_to_go_on(project):
    project.edit("len(shapes)", "len(list(shapes))")
    project.commit("count")
    project.commit("later", "Requires: count", files={"nemo/later.py": ""})
    project.fork("save")
    publish(project.index, "2.0", SHAPES.replace("len(shapes)", "len(list(shapes))"))
    output = project.fork("rebase", "2.0", ok=False)
    assert "is now on 2.0" in output and "take it out of Requires" in output
    project.git(
        "commit", "--amend", "--message", project.git("log", "-1", "--format=%B").replace("Requires: count", "")
    )
    assert "removed patches/proposals/count.patch" in project.fork("save")
