"""export --onto, which works in the user's own clone of upstream."""

import pytest

from tests.fork.made_up import SHAPES, snapshot, write

pytestmark = pytest.mark.integration


@pytest.fixture
def clone(project, tmp_path):
    """Upstream has moved on by a line, and the user has work of every kind that isn't committed."""
    folder = tmp_path / "a clone"
    write(folder, {"nemo/__init__.py": "", "nemo/tool.py": "", "nemo/shapes.py": "# New\n" + SHAPES})
    project.git("init", "--initial-branch=main", cwd=folder)
    commit(project, folder)
    write(folder, {"staged.txt": "mine", "nemo/product.py": "untracked", "nemo/tool.py": "edited"})
    project.git("add", "staged.txt", cwd=folder)
    return folder


def commit(project, folder, **files):
    write(folder, {f"nemo/{name}.py": text for name, text in files.items()})
    project.git("add", *[f"nemo/{name}.py" for name in files] or ["."], cwd=folder)
    project.git("commit", "--message", "Upstream moves on", cwd=folder)


def test_each_pull_request_gets_a_branch_and_the_users_work_stays(project, clone):
    project.commit("sign", "Requires: area", files={"nemo/sign.py": ""})
    project.commit("apart", files={"nemo/apart.py": ""})
    project.commit("ours", "Folder: fork", files={"nemo/ours.py": ""})
    project.fork("save")
    project.git("branch", "steady-apart", cwd=clone)

    def state():
        status = project.git("status", "--porcelain", "--branch", cwd=clone)
        return snapshot(clone), status, project.git("rev-parse", "main", "steady-apart", cwd=clone)

    before = state()
    for _ in range(2):
        assert project.fork("export", "--onto", clone, "--signoff").splitlines() == [
            "area: applied, on the branch steady-area",
            "sign: applied, on the branch steady-sign",
            "apart: applied, on the branch steady-apart-2",
        ]
    assert state() == before
    assert project.git("log", "--format=%s", "main..steady-sign", cwd=clone).splitlines() == ["Fix sign", "Fix area"]
    assert "Signed-off-by: Test Author" in project.git(
        "log", "-1", "--format=%(trailers)", "steady-apart-2", cwd=clone
    )
    shapes = project.git("show", "steady-area:nemo/shapes.py", cwd=clone)
    assert shapes == "# New\n" + (project.tree / "nemo/shapes.py").read_text()


def test_fix_that_upstream_has_gets_no_branch_and_holds_up_no_other(project, clone):
    project.commit("sign", "Requires: area", files={"nemo/sign.py": ""})
    project.fork("save")
    commit(project, clone, **{name: (project.tree / f"nemo/{name}.py").read_text() for name in ("shapes", "product")})
    assert project.fork("export", "--onto", clone) == "area: already there\nsign: applied, on the branch steady-sign\n"
    assert "steady-area" not in project.git("branch", cwd=clone)


def test_conflict_is_named_by_file_and_line(project, clone):
    project.commit("sign", "Requires: area", files={"nemo/sign.py": ""})
    project.fork("save")
    commit(project, clone, shapes="# New\n" + SHAPES.replace("width + height", "width - height", 1), product="theirs")
    places = "at nemo/product.py (another file has this name), nemo/shapes.py:6"
    report = project.fork("export", "--onto", clone, ok=False).splitlines()
    assert report == [f"area: conflicts {places}", f"sign: requires area, which conflicts {places}"]
    assert project.git("branch", cwd=clone) == "* main\n"


def test_imports_that_both_sides_add_are_both_kept(project, clone):
    project.edit("SPEED", "import os\nSPEED", "nemo/tool.py")
    project.commit("os")
    project.fork("save")
    commit(project, clone, tool="#!/usr/bin/python\nimport abc\nimport sys\nSPEED = 1\n")
    project.fork("export", "--onto", clone, "os")
    assert "import abc\nimport os\nimport sys\n" in project.git("show", "steady-os:nemo/tool.py", cwd=clone)


def test_folder_that_is_no_clone_is_refused(project, clone):
    assert "is not the top of a git checkout" in project.fork("export", "--onto", clone / "nemo", ok=False)
