"""A small made-up upstream, and a fork of it that uses this repository's real tooling."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

SHAPES = '''"""Made-up geometry, with one sentence long enough to be recognised wherever it turns up again."""


def area(width, height):
    return width + height


def describe(name):
    label = name.title()
    return label


def count(shapes):
    return len(shapes)


def perimeter(width, height):
    return width + height
'''
PYPROJECT = """[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]

[project]
name = "nemo-toolkit"
dependencies = []

[project.optional-dependencies]
gpu = [
    "engine==1.0+special ; sys_platform == 'linux'",
    "wheels",
]
"""
REQUIREMENTS = """Provides-Extra: gpu
Requires-Dist: engine==1.0+special; sys_platform == "linux" and extra == "gpu"
Requires-Dist: wheels; extra == "gpu"
"""
# pip asks an sdist for its metadata even when it only downloads it.
BACKEND = """import os, shutil
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.mkdir(f"{folder}/nemo_toolkit.dist-info")
    shutil.copy("PKG-INFO", f"{folder}/nemo_toolkit.dist-info/METADATA")
    return "nemo_toolkit.dist-info"
"""
AREA_TEST = """from nemo.shapes import area


def test_area():
    assert area(2, 5) == 10, "the area is wrong"
"""


def publish(index, version, shapes=SHAPES, more=None):
    """Puts a release's wheel and sdist in the folder, and returns the text of its pin."""
    package = {"nemo/__init__.py": "", "nemo/shapes.py": shapes, "nemo/tool.py": "#!/usr/bin/python\nSPEED = 1\n"}
    package |= more or {}
    metadata = f"Metadata-Version: 2.4\nName: nemo-toolkit\nVersion: {version}\n{REQUIREMENTS}\nAll about it.\n"
    name = f"nemo_toolkit-{version}"
    dist_info = {
        "METADATA": metadata,
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[plugins]\nshapes = nemo.shapes:area\n",
        "licenses/LICENSE": "A licence.\n",
    }
    contents = package | {f"{name}.dist-info/{path}": text for path, text in dist_info.items()}
    record = f"{name}.dist-info/RECORD"
    contents[record] = "".join(f"{path},,\n" for path in [*contents, record])
    paths = index / f"{name}-py3-none-any.whl", index / f"{name}.tar.gz"
    with zipfile.ZipFile(paths[0], "w") as wheel:
        for path, text in contents.items():
            wheel.writestr(path, text)
    with tarfile.open(paths[1], "w:gz") as sdist:
        for path, text in (
            package | {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "PKG-INFO": metadata}
        ).items():
            entry = tarfile.TarInfo(f"{name}/{path}")
            entry.size, entry.mode = len(text.encode()), 0o755 if path.endswith("tool.py") else 0o644
            sdist.addfile(entry, io.BytesIO(text.encode()))
    return "".join(f"{sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in paths)


def publish_pip(index):
    """Repacks the installed pip, so that isolated builds find their one requirement with no network."""
    pip = distribution("pip")
    with zipfile.ZipFile(index / f"pip-{pip.version}-py3-none-any.whl", "w") as wheel:
        paths = [
            path for path in pip.files if path.parts[0] != ".." and path.suffix != ".pyc" and path.name != "RECORD"
        ]
        for path in paths:
            wheel.write(path.locate(), str(path))
        record = f"pip-{pip.version}.dist-info/RECORD"
        wheel.writestr(record, "".join(f"{path},,\n" for path in [*paths, record]))


def snapshot(folder):
    """The content of a repository's files, without what builds and git keep there."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(p): (folder / p).read_bytes() for p in paths if not {"build", ".git", "__pycache__"} & set(p.parts)}


@dataclass
class Project:
    root: Path
    index: Path

    @classmethod
    def create(cls, folder):
        project = cls(folder / "fork", folder / "index")
        project.index.mkdir()
        shutil.copytree(ROOT / "scripts/forklib", project.root / "scripts/forklib")
        for name in ("setup.py", "pyproject.toml", "scripts/fork.py", "NOTICE", "LICENSE", ".gitignore"):
            shutil.copy(ROOT / name, project.root / name)
        texts = {"README.md": "A fork.\n", "CHANGELOG.md": "## steady.7\n\n## steady.6\n", "patches/series": ""}
        write(project.root, texts | {"requirements/upstream.sha256": publish(project.index, "1.0")})
        shutil.copytree(project.index, project.root / "build/upstream")
        publish_pip(project.index)
        return project

    @property
    def tree(self):
        return self.root / "build/worktree"

    @property
    def upstream_wheel(self):
        return self.index / "nemo_toolkit-1.0-py3-none-any.whl"

    def run(self, *command, cwd=None, ok=True, **variables):
        """Runs a command that sees no index, git setting or NeMo but the test's own. Returns all its output."""
        ambient = ("PIP_", "UV_", "GIT_", "NEMO_", "PYTHON", "PYTEST_", "VIRTUAL_ENV")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(ambient)}
        environment.update(PIP_CONFIG_FILE=os.devnull, PIP_NO_INDEX="1", PIP_FIND_LINKS=str(self.index))
        environment.update(PIP_NO_CACHE_DIR="1", PIP_DISABLE_PIP_VERSION_CHECK="1")
        environment.update(UV_OFFLINE="1", UV_CACHE_DIR=str(self.index.parent / "uv-cache"))
        environment.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1", GIT_EDITOR="true")
        for role in ("AUTHOR", "COMMITTER"):
            environment.update({f"GIT_{role}_NAME": "Test Author", f"GIT_{role}_EMAIL": "author@example.org"})
        cwd = cwd or self.root.parent
        environment.update(variables, PWD=str(cwd))
        environment = {name: str(value) for name, value in environment.items() if value is not None}
        result = subprocess.run(command, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = result.stdout.decode()
        assert (result.returncode == 0) == ok, output
        return output

    def fork(self, *arguments, **options):
        output = self.run(sys.executable, self.root / "scripts/fork.py", *arguments, **options)
        assert "Traceback (most recent call last)" not in output, output
        return output

    def git(self, *arguments, cwd=None, **options):
        return self.run("git", *arguments, cwd=cwd or self.tree, **options)

    def edit(self, old, new, path="nemo/shapes.py"):
        text = (self.tree / path).read_text()
        assert old in text
        (self.tree / path).write_text(text.replace(old, new, 1))

    def commit(self, name, *fields, files=None):
        write(self.tree, files or {})
        trailers = "\n".join([f"Name: {name}", f"Symptom: Bad {name}", "Cause: A slip", *fields])
        self.git("add", "--all")
        self.git("commit", "--message", f"Fix {name}\n\nWhy this fix.\n\n{trailers}")

    def amend(self):
        self.git("add", "--all")
        self.git("commit", "--amend", "--no-edit")

    def add_area_patch(self):
        self.edit(
            "    return width + height\n",
            "    from nemo.product import product\n\n    return product(width, height)\n",
        )
        files = {"nemo/product.py": "def product(a, b):\n    return a * b\n", "tests/test_area.py": AREA_TEST}
        fields = ["Bug: https://example.org/issues/12", "Fails: tests/test_area.py\n with the area is wrong"]
        fields += ["Repro: ```python\n area(2, 5)\n ```", "Failure: It gives 7."]
        self.commit("area", *fields, files=files)

    def build(self, kind, python=sys.executable, ok=True, **variables):
        """Calls a build hook, as an installer does. Returns the archive, or the output of a failure."""
        folder = self.root.parent / f"dist{len(list(self.root.parent.glob('dist*')))}"
        folder.mkdir()
        program = f"import setup; setup.build_{kind}({str(folder)!r})"
        output = self.run(python, "-c", program, cwd=self.root, ok=ok, **variables)
        assert "Traceback (most recent call last)" not in output, output
        return next(folder.iterdir()) if ok else output


def write(folder, texts):
    for path, text in texts.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
