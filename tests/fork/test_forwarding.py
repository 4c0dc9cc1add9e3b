"""The modules that the build writes at the paths of earlier releases."""

import sys

import pytest

from tests.fork.made_up import write

pytestmark = pytest.mark.integration


def test_old_paths_import_and_no_export_carries_them(project, tmp_path):
    table = "nemo.old.maths nemo.product  # all of it\nnemo.old.maths:double nemo.released.maths:twice\n"
    write(project.root, {"patches/moved": table, "nemo/released/maths.py": "def twice(a):\n    return 2 * a\n"})
    write(project.root, {"nemo/released/__init__.py": ""})
    program = "from nemo.old.maths import double, product; print(product(double(2), 3))"
    assert project.run(sys.executable, "-S", "-c", program, PYTHONPATH=project.build("wheel")) == "12\n"
    project.fork("export", tmp_path / "out")
    assert "maths" not in (tmp_path / "out/0001-area.patch").read_text()


@pytest.mark.parametrize(
    "row, message",
    [
        ("nemo.old", "write 'old.module new.module'"),
        ("nemo.old nemo.gone", "there is no module nemo.gone"),
        ("nemo.shapes nemo.product", "nemo.shapes still exists"),
    ],
)
def test_bad_row_stops_the_build(project, row, message):
    write(project.root, {"patches/moved": f"# A heading\n{row}\n"})
    assert f"patches/moved:2: {message}" in project.build("wheel", ok=False)
