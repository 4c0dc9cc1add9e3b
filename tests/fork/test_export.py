import pytest

from tests.fork.made_up import publish, write

pytestmark = pytest.mark.integration


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def apply_to_upstream(project, *mails):
    project.git("switch", "--detach", "upstream-1.0")
    project.git("am", *mails)
    return (project.tree / "nemo/shapes.py").read_text()


def test_mail_carries_edits_modules_and_tests(project, out):
    expected = project.git("rev-parse", "HEAD^{tree}")
    project.fork("export", out)
    apply_to_upstream(project, out / "0001-area.patch")
    assert project.git("rev-parse", "HEAD^{tree}") == expected
    message = project.git("log", "-1", "--format=%an%n%B")
    assert message == "Test Author\nFix area\n\nWhy this fix.\n\nBug: https://example.org/issues/12\n\n"
    description = (out / "0001-area.md").read_text()
    for part in (
        "# Fix area",
        "Design note",
        "Collection",
        "Changelog",
        "Usage",
        "Checks run",
        "Fixes https://example",
    ):
        assert part in description
    assert "```python\narea(2, 5)\n```\n\nWithout this change: It gives 7." in description
    assert "the area is wrong" not in description


def test_patch_applies_without_an_unrelated_neighbour_in_the_same_file(project, out):
    project.edit("def describe(name):", "def describe(name=''):")
    project.commit("describe")
    project.fork("save")
    project.fork("export", out, "describe")
    assert sorted(path.name for path in out.iterdir()) == ["0002-describe.md", "0002-describe.patch"]
    shapes = apply_to_upstream(project, out / "0002-describe.patch")
    assert "name=''" in shapes and "product" not in shapes


def test_unrelated_patches_two_lines_apart_apply_together(project, out):
    project.edit("return label", "return label.upper()")
    project.commit("upper")
    project.edit("def count(shapes):", "def count(shapes=()):")
    project.commit("count")
    project.fork("save")
    project.fork("export", out, "upper", "count")
    shapes = apply_to_upstream(project, *sorted(out.glob("*.patch")))
    assert "upper()" in shapes and "shapes=()" in shapes


def test_patch_that_builds_on_another_must_say_so(project, out):
    project.edit("product(width, height)", "abs(product(width, height))")
    project.commit("sign")
    project.fork("save")
    output = project.fork("export", out, ok=False)
    assert (
        "patches/proposals/sign.patch builds on an earlier patch in nemo/shapes.py" in output
        and "Add area to its Requires" in output
    )
    assert not out.exists()

    project.git("commit", "--amend", "--no-edit", "--trailer", "Requires: area")
    project.fork("save")
    project.fork("export", out, "sign")
    assert "Requires: area" in (out / "0002-sign.md").read_text()
    assert "abs(product" in apply_to_upstream(project, *sorted(out.glob("*.patch")))


def test_requires_lists_direct_needs_and_export_brings_the_rest(project, out):
    project.commit("second", "Requires: area", files={"nemo/second.py": ""})
    project.commit("third", "Requires: second", files={"nemo/third.py": ""})
    project.fork("save")
    project.fork("export", out, "third")
    assert "product" in apply_to_upstream(project, *sorted(out.glob("*.patch")))


@pytest.mark.parametrize(
    "earlier, later, message",
    [
        ("Forwarded: not-needed", "Folder: proposals", "can't require the fork-only second"),
        ("Folder: proposals", "Folder: upstream/shapes", "can't require the proposal second"),
        ("Folder: upstream/shapes", "Folder: upstream", "with upstream/<topic>, proposals or fork"),
    ],
)
def test_patch_requires_nothing_of_a_later_layer(project, earlier, later, message):
    project.commit("second", earlier, files={"nemo/second.py": ""})
    project.commit("third", later, "Requires: second", files={"nemo/third.py": ""})
    assert message in project.fork("save", ok=False)


def test_neighbouring_imports_and_list_entries_tie_no_patches_together(project, out):
    parts = {"nemo/parts.py": "import os\n\nPARTS = (\n    os.sep,\n)\n"}
    project.commit("parts", files=parts | {"tests/kit/__init__.py": "", "tests/kit/test_parts.py": ""})
    for name in ("re", "sys"):
        project.edit("import os\n", f"import os\nimport {name}\n", "nemo/parts.py")
        project.edit("    os.sep,\n", f"    os.sep,\n    {name}.flags,\n", "nemo/parts.py")
        project.commit(name, "Requires: parts")
    project.commit("apart", files={"tests/kit/test_apart.py": ""})
    project.fork("save")
    whole = (project.tree / "nemo/parts.py").read_text()

    project.fork("export", out / "sys", "sys")
    apply_to_upstream(project, *sorted(out.glob("sys/*.patch")))
    assert (project.tree / "nemo/parts.py").read_text() == whole.replace("import re\n", "").replace(
        "    re.flags,\n", ""
    )
    project.fork("export", out / "apart", "apart")
    apply_to_upstream(project, *sorted(out.glob("apart/*.patch")))
    assert sorted(path.name for path in project.tree.glob("tests/kit/*")) == ["__init__.py", "test_apart.py"]
    assert "0004-sys.patch and .md, to follow the files before it" in project.fork("export", out / "all")
    apply_to_upstream(project, *sorted(out.glob("all/*.patch")))
    assert (project.tree / "nemo/parts.py").read_text() == whole


def test_fork_only_patch_is_left_out_unless_named(project, out):
    project.commit("ours", "Forwarded: not-needed", files={"nemo/ours.py": ""})
    project.fork("save")
    assert "left out ours: fork-only" in project.fork("export", out)
    assert not (out / "0002-ours.patch").exists()
    project.fork("export", out, "ours")
    assert (out / "0002-ours.patch").exists()


def test_signoff_is_the_submitters_own(project, out):
    submitter = {"GIT_COMMITTER_NAME": "Test Submitter", "GIT_COMMITTER_EMAIL": "submitter@example.org"}
    nobody = dict.fromkeys([*submitter, "EMAIL"])
    assert "needs your git identity" in project.fork("export", out, "--signoff", ok=False, **nobody)
    project.fork("export", out, "--signoff", "area", **submitter)
    apply_to_upstream(project, out / "0001-area.patch")
    assert "\nSigned-off-by: Test Submitter <submitter@example.org>\n" in project.git("log", "-1", "--format=%B")


def test_usage_keeps_its_lines_and_leftovers_are_pointed_out(project, out):
    project.commit("idea", "Usage: ```\n if ready:\n     go()\n ```", files={"nemo/idea.py": ""})
    project.fork("save")
    project.fork("export", out, "area")
    assert "0001-area.patch is not part of this export" in project.fork("export", out, "idea")
    assert "```\nif ready:\n    go()\n```" in (out / "0002-idea.md").read_text()


def test_hunk_lands_in_the_right_one_of_two_look_alikes_after_lines_shift(project, out):
    twins = "".join(f"def {name}():\n" + "".join(f"    step({n})\n" for n in range(9)) for name in ("first", "second"))
    publish(project.index, "2.0", more={"nemo/twins.py": twins})
    project.fork("rebase", "2.0")
    write(project.tree, {"nemo/twins.py": twins.replace("step(4)", "leap(4)").replace("leap(4)", "step(4)", 1)})
    project.commit("leap")
    project.fork("save")
    project.fork("export", out, "leap")

    project.git("switch", "--detach", "upstream-2.0")
    write(project.tree, {"nemo/twins.py": "# a line\n" * 10 + twins})
    project.git("commit", "--all", "--message", "Upstream moves on")
    project.git("am", out / "0002-leap.patch")
    first, second = (project.tree / "nemo/twins.py").read_text().split("def second")
    assert "leap" in second and "leap" not in first
