"""Real pip and uv, in fresh environments, on the made-up upstream."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.fork.made_up import Project, publish, write

pytestmark = pytest.mark.system

INSTALLERS = ["pip", "uv"]


@dataclass
class Environment:
    project: Project
    installer: str
    python: Path

    @classmethod
    def with_stock(cls, project, installer, interpreter=sys.executable):
        folder = project.index.parent / "venv"
        project.run(interpreter, "-m", "venv", "--without-pip", folder)
        environment = cls(project, installer, folder / "bin/python")
        environment.install("nemo_toolkit==1.0")
        assert environment.state() == ("1.0", "7")
        return environment

    def install(self, *arguments, offline=False, **options):
        links = None if offline else self.project.index
        if self.installer == "pip":
            command = [sys.executable, "-m", "pip", "--python", self.python, "install"]
            return self.project.run(*command, *arguments, PIP_FIND_LINKS=links, **options)
        command = [find_uv_bin(), "pip", "install", "--python", self.python, "--no-index"]
        return self.project.run(
            *command, *arguments, PIP_FIND_LINKS=None, UV_FIND_LINKS=links, UV_OFFLINE=None, **options
        )

    def state(self):
        """The installed version, and the area of 2 by 5 as seen from the fork's own folder."""
        program = "import importlib.metadata as m, nemo.shapes as s; print(m.version('nemo_toolkit'), s.area(2, 5))"
        return tuple(self.project.run(self.python, "-Bc", program, cwd=self.project.root).split())

    def assert_fork(self):
        version, area = self.state()
        assert version.startswith("1.0+steady.7.g")
        assert area == "10"


def git_url(project):
    for command in (["init"], ["add", "--all"], ["commit", "--message", "Release"]):
        project.git(*command, cwd=project.root)
    clone = project.index.parent / "remote"
    shutil.rmtree(clone, ignore_errors=True)
    project.git("clone", "--bare", project.root, clone, cwd=project.root)
    return f"nemo_toolkit @ git+file://localhost{clone}"


@pytest.mark.parametrize("installer", INSTALLERS)
@pytest.mark.parametrize("source", ["git", "wheel", "sdist", "folder", "editable"])
def test_fork_installs_over_stock(project, installer, source):
    environment = Environment.with_stock(project, installer)
    if source == "git":
        environment.install(git_url(project))
    elif source in ("wheel", "sdist"):
        environment.install(project.build(source))
    else:
        environment.install(*["--editable"] * (source == "editable"), project.root)
    environment.assert_fork()


@pytest.mark.parametrize("installer", INSTALLERS)
def test_offline_install_needs_only_the_upstream_wheel(project, installer):
    environment = Environment.with_stock(project, installer)
    shutil.copy(project.upstream_wheel, project.root.parent / "upstream.whl")
    environment.install(git_url(project), offline=True, NEMO_UPSTREAM_WHEEL="upstream.whl")
    environment.assert_fork()


@pytest.mark.parametrize("installer", INSTALLERS)
@pytest.mark.parametrize("source", ["git", "folder"])
def test_changed_module_replaces_the_installed_one(project, installer, source):
    environment = Environment.with_stock(project, installer)
    environment.install(git_url(project) if source == "git" else project.root)
    write(project.root, {"nemo/product.py": "def product(a, b):\n    return 'changed'\n"})
    environment.install(*(["--upgrade", git_url(project)] if source == "git" else [project.root]))
    assert environment.state()[1] == "changed"


@pytest.mark.parametrize("editable", [[], ["--editable"]])
def test_new_command_runs_the_installed_nemo_whatever_hides_it(project, tmp_path, editable):
    project.edit("dependencies = []", 'dependencies = []\nscripts.a-b = "nemo.tell:main"', "pyproject.toml")
    write(project.tree, {"nemo/tell.py": "def main():\n    print(open(__file__[:-7] + 'patches.txt').read())\n"})
    project.commit("tell")
    project.fork("save")
    environment = Environment.with_stock(project, "pip")
    environment.install(*editable, project.root)
    write(tmp_path / "checkout", {"nemo/__init__.py": "raise SystemExit('hidden')"})
    assert project.run(environment.python.with_name("a-b"), PYTHONPATH=tmp_path / "checkout").split() == [
        "area",
        "tell",
    ]


def test_editable_install_follows_modules_at_once_and_patches_on_reinstall(project):
    environment = Environment.with_stock(project, "pip")
    environment.install("--editable", project.root)
    write(project.root, {"nemo/product.py": "def product(a, b):\n    return 'live'\n"})
    assert environment.state()[1] == "live"

    shutil.copy(project.tree / "nemo/product.py", project.root / "nemo")
    project.git("reset", "--hard", "HEAD^")
    project.fork("save")
    environment.install("--editable", project.root)
    assert environment.state()[1] == "7"
    assert not (project.root / "build/editable/nemo/product.py").is_symlink()


def test_documented_constraint_keeps_the_fork_through_an_upgrade(project, tmp_path):
    environment = Environment.with_stock(project, "pip")
    write(tmp_path, {"constraints.txt": "nemo_toolkit==1.0\n"})
    environment.install(git_url(project), PIP_CONSTRAINT=tmp_path / "constraints.txt")
    publish(project.index, "2.0")
    environment.install("--upgrade", "nemo_toolkit", PIP_CONSTRAINT=tmp_path / "constraints.txt")
    environment.assert_fork()
    environment.install("--upgrade", "nemo_toolkit")
    assert environment.state() == ("2.0", "7")


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_each_python_installs_the_same_release(project, version):
    interpreter = shutil.which(f"python{version}")
    if not interpreter or subprocess.run([interpreter, "-V"], capture_output=True).returncode:
        pytest.skip(f"python{version} is not on the PATH")
    environment = Environment.with_stock(project, "pip", interpreter)
    environment.install(git_url(project))
    assert environment.state() == (project.build("wheel").name.split("-")[1], "10")
