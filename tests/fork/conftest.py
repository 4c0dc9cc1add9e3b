import shutil

import pytest

from tests.fork.made_up import Project


@pytest.fixture(scope="session")
def project_template(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("template"))
    project.fork("open")
    project.add_area_patch()
    project.fork("save")
    return project


@pytest.fixture
def project(project_template, tmp_path):
    """A fork of the made-up upstream 1.0 with one saved patch, `area`, and its work tree open."""
    folder = shutil.copytree(project_template.root.parent, tmp_path / "a folder")
    # pip splits PIP_FIND_LINKS at spaces.
    return Project(folder / "fork", (folder / "index").rename(tmp_path / "index"))
