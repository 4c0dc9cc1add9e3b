import base64
import csv
import email
import hashlib
import os
import re
import shutil
import sys
import tarfile
import zipfile

import pytest
from packaging.requirements import Requirement

from tests.fork.made_up import SHAPES, Project, publish, write

pytestmark = pytest.mark.integration


def contents(path):
    with zipfile.ZipFile(path) as wheel:
        return {re.sub(r"^.*\.dist-info/", "", name): wheel.read(name).decode() for name in wheel.namelist()}


def test_wheel_has_patched_source_and_upstreams_metadata(project):
    path = project.build("wheel")
    wheel = contents(path)
    metadata = email.message_from_string(wheel["METADATA"])
    assert re.fullmatch(r"1\.0\+steady\.7\.g[0-9a-f]{12}", metadata["Version"])
    assert path.name == f"nemo_toolkit-{metadata['Version']}-py3-none-any.whl"
    assert len(metadata.get_all("Requires-Dist")) == 2
    assert wheel["licenses/LICENSE"] == "A licence.\n"
    assert "nemo.shapes:area" in wheel["entry_points.txt"]
    assert "not an NVIDIA release" in wheel[f"licenses/{metadata['License-File']}"]

    mark, source = wheel["nemo/shapes.py"].split("\n", 1)
    assert mark.startswith("# Changed by NeMo Steady") and mark.endswith("area")
    assert source == (project.tree / "nemo/shapes.py").read_text()
    assert wheel["nemo/product.py"] == (project.root / "nemo/product.py").read_text()
    assert wheel["nemo/tool.py"] == (project.tree / "nemo/tool.py").read_text()
    assert not any(name.startswith("tests") for name in wheel)


def test_record_covers_every_file(project):
    with zipfile.ZipFile(project.build("wheel")) as wheel:
        *names, record = wheel.namelist()
        rows = list(csv.reader(wheel.read(record).decode().splitlines()))
        digests = [base64.urlsafe_b64encode(hashlib.sha256(wheel.read(name)).digest()) for name in names]
        sizes = [str(wheel.getinfo(name).file_size) for name in names]
    expected = [[name, f"sha256={d.decode()[:-1]}", size] for name, d, size in zip(names, digests, sizes, strict=True)]
    assert rows == [*expected, [record, "", ""]]


def test_mark_leaves_a_shebang_first(project):
    project.edit("SPEED = 1", "SPEED = 2", "nemo/tool.py")
    project.commit("speed")
    project.fork("save")
    shebang, mark, code = contents(project.build("wheel"))["nemo/tool.py"].splitlines()
    assert (shebang, mark[:9], code) == ("#!/usr/bin/python", "# Changed", "SPEED = 2")


@pytest.mark.parametrize("kind", ["wheel", "sdist"])
def test_two_builds_are_byte_identical(project, tmp_path, kind):
    elsewhere = Project(shutil.copytree(project.root, tmp_path / "elsewhere/fork"), project.index)
    for path in elsewhere.root.rglob("*.py"):
        os.utime(path, (1e9, 1e9))
        path.chmod(0o700)
    assert project.build(kind).read_bytes() == elsewhere.build(kind, TZ="Asia/Tokyo").read_bytes()


def test_sdist_holds_no_upstream_and_builds_the_same_wheel(project, tmp_path):
    with tarfile.open(project.build("sdist")) as sdist:
        texts = {member.name.split("/", 1)[1]: sdist.extractfile(member).read().decode() for member in sdist}
    assert not any("def perimeter" in text for text in texts.values())
    write(tmp_path / "unpacked/fork", texts)
    rebuilt = Project(tmp_path / "unpacked/fork", project.index).build("wheel")
    assert rebuilt.read_bytes() == project.build("wheel").read_bytes()


def test_version_follows_the_installed_content_alone(project):
    first = project.build("wheel").name
    write(project.root, {"tests/test_area.py": "", "README.md": "More words.\n"})
    assert project.build("wheel").name == first
    write(project.root, {"nemo/product.py": "from operator import mul as product\n"})
    assert project.build("wheel").name != first


def test_download_ignores_constraints_and_wheels_of_the_fork(project, tmp_path):
    fork_wheel = project.build("wheel")
    shutil.copy(fork_wheel, project.index)
    write(tmp_path, {"constraints.txt": f"nemo_toolkit=={fork_wheel.name.split('-')[1]}\n"})
    write(tmp_path, {"pip.conf": f"[global]\nconstraint = {tmp_path / 'constraints.txt'}\n"})
    again = project.build("wheel", PIP_CONSTRAINT=tmp_path / "constraints.txt", PIP_CONFIG_FILE=tmp_path / "pip.conf")
    assert again.name == fork_wheel.name


@pytest.mark.parametrize(
    "variable, prefix", [("PIP_INDEX_URL", ""), ("UV_INDEX_URL", ""), ("UV_DEFAULT_INDEX", "local="), ("UV_INDEX", "")]
)
def test_download_follows_the_configured_index(project, tmp_path, variable, prefix):
    name = project.upstream_wheel.name
    write(tmp_path, {"simple/nemo-toolkit/index.html": f'<a href="{project.upstream_wheel.as_uri()}">{name}</a>'})
    variables = {"PIP_NO_INDEX": None, "PIP_FIND_LINKS": None, variable: prefix + (tmp_path / "simple").as_uri()}
    if variable == "UV_INDEX":  # an extra index: the main one must stay local too
        variables["PIP_INDEX_URL"] = (tmp_path / "empty").as_uri()
    assert "nemo/product.py" in contents(project.build("wheel", **variables))


def test_wrong_hash_names_the_file(project):
    publish(project.index, "1.0", SHAPES + "# tampered\n")
    for variables in ({}, {"NEMO_UPSTREAM_WHEEL": project.upstream_wheel}):
        output = project.build("wheel", ok=False, **variables)
        assert re.search(r"nemo_toolkit-1\.0-py3-none-any\.whl has sha256 .* requirements/upstream\.sha256", output)


def test_unreachable_upstream_says_how_to_supply_it(project, tmp_path):
    assert "set NEMO_UPSTREAM_WHEEL" in project.build("wheel", ok=False, PIP_FIND_LINKS=None)
    assert "absent.whl, which is not a file" in project.build("wheel", ok=False, NEMO_UPSTREAM_WHEEL="absent.whl")
    project.run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    assert "has no pip" in project.build("wheel", python=tmp_path / "bare/bin/python", ok=False)


def test_patch_that_does_not_fit_names_patch_and_file(project):
    write(project.root, {"requirements/upstream.sha256": publish(project.index, "1.0", "# new\n" + SHAPES)})
    assert "patches/proposals/area.patch doesn't fit: nemo/shapes.py has sha256" in project.build("wheel", ok=False)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"patches/stray.patch": ""}, "patches/stray.patch: patches/series doesn't list it"),
        ({"nemo/__init__.py": ""}, "nemo/__init__.py: no patch owns it"),
        ({"patches/series": "area\ngone\n"}, "patches/series:2: gone.patch is missing"),
        ({"patches/series": "area\narea\n"}, "two patches are named area"),
        ({"patches/proposals/area.patch": "Fix\n"}, "patches/proposals/area.patch: no '---' line"),
        ({"requirements/upstream.sha256": "1.0\n"}, "requirements/upstream.sha256: expected"),
        ({"CHANGELOG.md": ""}, "CHANGELOG.md has no '## steady.<n>' heading"),
    ],
)
def test_inconsistent_repository_stops_the_build(project, changes, message):
    write(project.root, changes)
    assert message in project.build("wheel", ok=False)


def test_edit_of_pyproject_reaches_the_wheels_requirements(project):
    project.edit(
        "engine==1.0+special ; sys_platform == 'linux'",
        "engine>=1 ; os_name == 'a' or os_name == 'posix'",
        "pyproject.toml",
    )
    project.edit("dependencies = []", 'dependencies = ["base<3"]', "pyproject.toml")
    project.edit("gpu = [", 'Fast_IO = ["arrow[all]"]\ngpu = [', "pyproject.toml")
    project.commit("requirements")
    project.fork("save")
    metadata = email.message_from_string(contents(project.build("wheel"))["METADATA"])

    def asked_for(extra):
        parsed = map(Requirement, metadata.get_all("Requires-Dist"))
        return {f"{r.name}{r.specifier}" for r in parsed if not r.marker or r.marker.evaluate({"extra": extra})}

    assert metadata.get_all("Provides-Extra") == ["gpu", "fast-io"]
    assert asked_for("") == {"base<3"}
    assert asked_for("gpu") == {"base<3", "engine>=1", "wheels"}
    assert asked_for("fast-io") == {"base<3", "arrow"}
