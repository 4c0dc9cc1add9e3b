"""open, save and show."""

import re
import shutil

import pytest

from tests.fork.made_up import SHAPES, snapshot, write

pytestmark = pytest.mark.integration


def test_open_gives_upstream_and_one_commit_per_patch(project):
    edited = (project.tree / "nemo/shapes.py").read_text()
    shutil.rmtree(project.tree)
    project.fork("open")
    assert project.git("log", "--format=%s").splitlines() == ["Fix area", "nemo_toolkit 1.0"]
    assert project.git("log", "-1", "--format=%an") == "Test Author\n"
    assert project.git("show", "HEAD^:nemo/shapes.py") == SHAPES
    assert (project.tree / "nemo/shapes.py").read_text() == edited
    assert project.git("show", "--name-only", "--format=").split() == [
        "nemo/product.py",
        "nemo/shapes.py",
        "tests/test_area.py",
    ]


def test_open_then_save_changes_nothing(project):
    project.edit("    label = name.title()\n", "    if name:\n        label = name.title()\n")
    project.commit("describe", "Requires: area", "Usage: Two lines,\n  with ü and --- and # signs")
    project.fork("save")
    before = snapshot(project.root)
    assert b"name.title" not in before["patches/proposals/describe.patch"]
    for _ in range(2):
        project.fork("open")
        project.amend()  # another commit, with the same content
        assert project.fork("save") == "nothing to save\n"
        assert snapshot(project.root) == before


def test_save_follows_renamed_and_dropped_patches(project):
    message = project.git("log", "-1", "--format=%B").replace("Name: area", "Name: surface")
    project.git("commit", "--amend", "--message", message)
    project.fork("save")
    assert [path.name for path in project.root.glob("patches/**/*.patch")] == ["surface.patch"]
    project.git("reset", "--hard", "HEAD^")
    project.fork("save")
    assert not [path for path in snapshot(project.root) if path.startswith(("nemo", "tests", "patches/pro"))]


def leave_an_edit(project):
    project.edit("len(shapes)", "0")


def leave_a_new_file(project):
    write(project.tree, {"nemo/new/idea.py": "x = 1\n"})


def leave_a_detached_commit(project):
    project.git("switch", "--detach")
    project.commit("idea", files={"nemo/idea.py": ""})


def leave_a_rebase(project):
    project.git("rebase", "--exec", "false", "HEAD^", ok=False)


@pytest.mark.parametrize("command", [["open"], ["save"], ["rebase", "2.0"]], ids=" ".join)
@pytest.mark.parametrize(
    "leave, message",
    [
        (leave_an_edit, "uncommitted work"),
        (leave_a_new_file, "nemo/new/idea.py"),
        (leave_a_detached_commit, "is not on the branch"),
        (leave_a_rebase, "in the middle of a git operation"),
    ],
)
def test_unfinished_work_stops_the_command(project, command, leave, message):
    leave(project)
    before = snapshot(project.tree), snapshot(project.root)
    assert message in project.fork(*command, ok=False)
    assert (snapshot(project.tree), snapshot(project.root)) == before


def test_open_keeps_unsaved_commits_stashes_and_other_folders(project, tmp_path):
    project.commit("idea", files={"nemo/idea.py": "x = 1\n"})
    assert "commits that aren't saved" in project.fork("open", ok=False)
    project.fork("save")
    leave_an_edit(project)
    project.git("stash")
    project.fork("open")
    project.git("stash", "pop")
    assert "return 0" in (project.tree / "nemo/shapes.py").read_text()

    write(tmp_path, {"notes/mine.txt": "keep"})
    assert "is not a work tree" in project.fork("open", "--tree", tmp_path / "notes", ok=False)
    assert snapshot(tmp_path / "notes") == {"mine.txt": b"keep"}


def test_module_edited_in_the_repository_survives_save_and_reaches_open(project):
    write(project.root, {"nemo/product.py": "edited = 'in the repository'\n"})
    leave_an_edit(project)
    project.amend()
    project.fork("save")
    project.fork("open")
    assert (project.tree / "nemo/product.py").read_text() == "edited = 'in the repository'\n"


@pytest.mark.parametrize("path", ["nemo/product.py", "tests/unowned.py"])
def test_save_refuses_a_file_changed_on_both_sides(project, path):
    write(project.root, {path: "here\n"})
    write(project.tree, {path: "there\n"})
    project.amend()
    before = snapshot(project.root)
    assert f"{path} changed in the repository" in project.fork("save", ok=False)
    assert snapshot(project.root) == before
    write(project.root, {path: "there\n"})
    project.fork("save")


def test_save_keeps_an_edited_module_of_a_dropped_patch(project):
    write(project.root, {"nemo/product.py": "precious\n"})
    project.git("reset", "--hard", "HEAD^")
    assert "nemo/product.py changed in the repository" in project.fork("save", ok=False)
    assert (project.root / "nemo/product.py").read_text() == "precious\n"


def test_save_refuses_a_series_that_moved_on(project, tmp_path):
    other = tmp_path / "other"
    project.fork("open", "--tree", other)
    project.commit("pulled", files={"nemo/pulled.py": ""})
    project.fork("save")
    (other / "nemo/shapes.py").write_text("")
    project.git("commit", "--all", "--amend", "--no-edit", cwd=other)
    assert "patches/series changed in the repository" in project.fork("save", "--tree", other, ok=False)

    project.fork("open", "--tree", tmp_path / "new")
    project.git("fetch", other, "steady", cwd=tmp_path / "new")
    project.git("checkout", "FETCH_HEAD", "--", "nemo/shapes.py", cwd=tmp_path / "new")
    project.git("commit", "--amend", "--no-edit", cwd=tmp_path / "new")
    assert "saved patches/proposals/pulled.patch" in project.fork("save", "--tree", tmp_path / "new")


@pytest.mark.parametrize(
    "git_commands, files, fields, message",
    [
        ([["mv", "nemo/tool.py", "nemo/moved.py"]], {}, [], "changes the mode of nemo/"),
        ([], {"nemo/product.py": ""}, [], "changes nemo/product.py, so add area to its Requires"),
        ([], {"README.md": ""}, [], "only under nemo/ and tests/"),
        ([], {"nemo/a.py": ""}, ["Requires: later"], "requires later, which doesn't come before it"),
        ([], {"nemo/a.py": ""}, ["Needs: area"], "'Needs: area' is not a field"),
        ([], {"nemo/a.py": ""}, ["Cause: Another"], "exactly one 'Cause:'"),
        ([], {"pyproject.toml": "[project]\nname = 'other'\n"}, [], "changes project.name"),
    ],
)
def test_save_refuses_what_it_could_not_store(project, git_commands, files, fields, message):
    for command in git_commands:
        project.git(*command)
    project.commit("bad", *fields, files=files)
    before = snapshot(project.root)
    assert message in project.fork("save", ok=False)
    assert snapshot(project.root) == before


def test_save_refuses_a_fixup_and_a_changed_base(project):
    leave_an_edit(project)
    project.git("commit", "--all", "--fixup", "HEAD")
    assert '"fixup! Fix area": the message must end' in project.fork("save", ok=False)
    project.git("reset", "--soft", "upstream-1.0")
    project.amend()
    assert "no longer pristine upstream" in project.fork("save", ok=False)


def test_show_prints_a_diff_that_git_applies(project, tmp_path):
    write(tmp_path, {"area.diff": project.fork("show", "area")})
    patched = snapshot(project.tree)
    project.git("switch", "--detach", "upstream-1.0")
    project.git("apply", tmp_path / "area.diff")
    assert snapshot(project.tree) == patched
    assert "no patch is named 'volume'. patches/series has: area" in project.fork("show", "volume", ok=False)


def test_open_keeps_saved_work_that_the_repository_has_lost(project):
    before = snapshot(project.root)
    project.edit("len(shapes)", "'precious'")
    project.amend()
    project.fork("save")
    (project.root / "patches/proposals/area.patch").write_bytes(before["patches/proposals/area.patch"])
    branch = re.search(r"replaced/\w+", project.fork("open"))[0]
    assert "precious" in project.git("show", f"{branch}:nemo/shapes.py")


def test_files_that_the_user_ignores_everywhere_block_nothing(project, tmp_path):
    write(tmp_path, {"ignore": ".idea/\n", "gitconfig": f"[core]\nexcludesFile = {tmp_path / 'ignore'}\n"})
    write(project.tree, {".idea/state.xml": "mine"})
    for command in ("save", "open"):
        project.fork(command, GIT_CONFIG_GLOBAL=tmp_path / "gitconfig")
    assert (project.tree / ".idea/state.xml").read_text() == "mine"
