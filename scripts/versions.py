"""Tests the fork in throw-away environments, with the oldest and the newest releases that it allows.

Prints a table, and exits with 1 if a test fails. uv finds each Python, or downloads it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import zipfile
from email.parser import BytesParser
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
PYTHONS = {"oldest": "3.10", "newest": "3.14"}
SHOWN = ["torch", "lightning", "lhotse", "numpy", "librosa", "numba", "torchmetrics", "datasets", "onnx"]
TEST_TOOLS = ["pytest>=8.4", "pytest-xdist", "psutil"]
LOOPS, LOSS = "tests/collections/asr/loops", "tests/collections/asr/transducer_loss"
TESTS = [
    "tests/fork/test_whole_recipe.py",
    "tests/core/test_without_torchscript.py",
    "tests/core/test_deferred_imports.py",
    # Those that reach into Lhotse's iterators.
    f"{LOOPS}/evaluation/test_evaluation_shares.py::test_each_utterance_is_scored_once_in_a_random_order",
    f"{LOOPS}/train/test_resumed_cuts.py::test_sharded_manifests_keep_their_order",
    "tests/collections/common/bad_samples/test_machine_faults.py::test_no_source_leaves_a_mix_unannounced",
    "tests/doctor/test_recipe_data.py",
    *(f"{LOSS}/test_{name}.py" for name in ("lattice_loss", "lattice_in_models", "tiled_joint", "kernels")),
]


def uv(*arguments: object, given: str = "") -> str:
    command = [sys.executable, "-m", "uv", *map(str, arguments)]
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True).stdout


def oldest_releases(wheel: Path, python: Path) -> list[str]:
    """For each requirement with a lower bound, the first release that has a wheel and fits the others."""
    with zipfile.ZipFile(wheel) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
        lines = BytesParser().parsebytes(archive.read(name)).get_all("Requires-Dist", [])
    wanted = [one for one in map(Requirement, lines) if not one.marker or one.marker.evaluate({"extra": "asr"})]
    bounded = [one for one in wanted if any(clause.operator in (">", ">=") for clause in one.specifier)]
    names = {one.name.replace("_", "-") for one in bounded}
    options = ["--resolution=lowest-direct", "--no-annotate", *(f"--only-binary={name}" for name in names)]
    given = "\n".join([f"nemo_toolkit[asr] @ {wheel.as_uri()}", *(f"{one.name}{one.specifier}" for one in bounded)])
    pins = uv("pip", "compile", "--quiet", "--python", python, *options, "-", given=given).splitlines()
    return [pin for pin in pins if pin.partition("==")[0] in names]


def installed(python: Path) -> dict[str, str]:
    listed = json.loads(uv("pip", "list", "--quiet", "--python", python, "--format=json"))
    return {one["name"]: one["version"] for one in listed}


def make_environment(end: str, folder: Path, wheel: Path) -> Path:
    uv("venv", "--quiet", "--allow-existing", "--python", PYTHONS[end], folder)
    python = folder / "bin/python"
    install = ("pip", "install", "--quiet", "--python", python)
    # These come first, as in a user's container, and the fork must leave them alone.
    uv(*install, *(oldest_releases(wheel, python) if end == "oldest" else ["torch", "lhotse>=2.0.0a0"]))
    torch = installed(python)["torch"]
    uv(*install, f"{wheel}[asr]", *TEST_TOOLS)
    if installed(python)["torch"] != torch:
        sys.exit(f"Installing the fork replaced torch {torch}.")
    return python


def passes(python: Path, jobs: int) -> bool:
    command = [str(python), "-m", "pytest", "-q", f"-n{jobs}", "-k", "not _gpu", *TESTS]
    return subprocess.run(command, cwd=ROOT).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PYTHONS)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="make the environments in this folder, and leave them there")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory(prefix="steady-") as scratch:
        uv("build", "--quiet", "--wheel", "--out-dir", scratch, ROOT)
        (wheel,) = Path(scratch).glob("*.whl")
        for end in [options.only] if options.only else PYTHONS:
            python = make_environment(end, Path(options.keep or scratch, end).absolute(), wheel)
            versions, verdict = installed(python), "pass" if passes(python, options.jobs) else "FAIL"
            rows.append([end, PYTHONS[end], *(versions[name] for name in SHOWN), verdict])
    for row in ["", "Python", *SHOWN, "Tests"], ["---"] * (len(SHOWN) + 3), *rows:
        print("|", " | ".join(row), "|")
    return int(any(row[-1] != "pass" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
