import pytest

from tests.fork.made_up import AREA_TEST, write

pytestmark = pytest.mark.integration

PERIMETER_TEST = """from nemo.shapes import area, perimeter


def test_perimeter():
    assert perimeter(area(2, 5), 1) == 22, "the perimeter is wrong"
"""


def test_sound_patch_passes(project):
    assert project.fork("verify") == "ok     area: 1 fail without it; 1 pass and 0 skip with it\n"
    assert project.fork("reproduce", "area", PYTEST_ADDOPTS="-n 2") == "ok     area: 1 fail on stock\n"


@pytest.mark.parametrize("command", ["verify", "reproduce"])
@pytest.mark.parametrize(
    "test, message",
    [
        (AREA_TEST.replace("== 10", "> 0"), "without the patch, but passed"),
        (AREA_TEST.replace("    assert", "    assert area(3, 3) == 9\n    assert"), "but failed\n    assert 6 == 9"),
        (AREA_TEST.replace("    assert", "    __import__('pytest').skip()\n    assert"), "but skipped"),
        ("import nemo.product\n" + AREA_TEST, "only for want of our own module"),
        (
            "def test_area():\n    try:\n        from nemo import product\n    except ImportError as error:\n"
            "        raise AssertionError(f'the area is wrong: ImportError: {error}')\n",
            "only for want of our own module",
        ),
    ],
    ids=["passes anyway", "another symptom", "skips", "imports our module", "disguised import error"],
)
def test_reproduction_that_proves_nothing_is_refused(project, command, test, message):
    write(project.root, {"tests/test_area.py": test})
    assert message in project.fork(command, ok=False)


def test_patch_that_does_not_cure_is_refused(project):
    write(project.root, {"nemo/product.py": "def product(a, b):\n    return 0\n"})
    assert "test_area should pass with the patch, but failed" in project.fork("verify", ok=False)


def test_change_without_a_reproduction_is_refused(project):
    project.commit("idea", files={"nemo/idea.py": ""})
    project.fork("save")
    assert "no Fails field" in project.fork("verify", "idea", ok=False)


def test_patch_gets_only_what_it_requires(project):
    project.edit("    return width + height", "    return 2 * (width + height)")
    test = {"tests/test_perimeter.py": PERIMETER_TEST}
    project.commit("perimeter", "Fails: tests/test_perimeter.py::test_perimeter with perimeter is wrong", files=test)
    project.fork("save")
    assert "should pass with the patch" in project.fork("verify", "perimeter", ok=False)
    project.git("commit", "--amend", "--no-edit", "--trailer", "Requires: area")
    project.fork("save")
    assert project.fork("verify", "perimeter").startswith("ok     perimeter")


def test_only_what_a_change_can_affect_runs_again(project, tmp_path):
    log = tmp_path / "runs"
    for name, fields in (("apart", []), ("above", ["Requires: area"])):
        test = f"def test_it():\n    print({name!r}, file=open({str(log)!r}, 'a'))\n"
        project.commit(name, *fields, files={f"tests/test_{name}.py": test})
    project.fork("save")
    assert "remembered" not in project.fork("verify", "--jobs", "2")
    assert project.fork("verify").count("(remembered)") == 3
    assert sorted(log.read_text().split()) == ["above", "apart"]

    write(project.root, {"nemo/product.py": "def product(a, b):\n    return b * a\n"})
    assert ["remembered" in line for line in project.fork("verify").splitlines()] == [False, True, False]
    project.fork("verify", "--fresh", "apart")
    assert log.read_text().split()[2:] == ["above", "apart"]


def test_failure_is_not_remembered(project, tmp_path):
    test = f"import os\n\n\ndef test_it():\n    assert os.path.exists({str(tmp_path / 'ready')!r})\n"
    project.commit("waits", files={"tests/test_waits.py": test})
    project.fork("save")
    project.fork("verify", "waits", ok=False)
    (tmp_path / "ready").touch()
    assert "1 pass" in project.fork("verify", "waits")
