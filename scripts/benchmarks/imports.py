"""Times the import of the ASR collection against that of Lightning alone, each in a new process. Linux only.

Exits with 1 if the target is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks import ROOT
from forklib import upstream

ROUNDS, MOST = 5, 1.45


def cost(module: str, variables: dict[str, str], folder: str) -> tuple[float, float]:
    """CPU seconds, and the peak in MiB."""
    command = [sys.executable, "-c", f"import {module}"]
    process = subprocess.Popen(command, cwd=folder, env=os.environ | variables, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{module} can't be imported")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(_: list[str]) -> int:
    sides = {
        "`lightning.pytorch` alone": ("lightning.pytorch", {}),
        "Stock's ASR collection": ("nemo.collections.asr", {"PYTHONPATH": str(upstream.unpack_stock(ROOT))}),
        "The fork's": ("nemo.collections.asr", {}),
    }
    with tempfile.TemporaryDirectory() as folder:
        # The first round compiles the modules.
        rounds = [[cost(*side, folder) for side in sides.values()] for _ in range(ROUNDS + 1)][1:]
    print("| Import | CPU seconds | Over Lightning's | Peak MiB |\n|---|---|---|---|")
    for index, name in enumerate(sides):
        seconds, peak = map(statistics.median, zip(*(costs[index] for costs in rounds), strict=True))
        ratio = statistics.median(costs[index][0] / costs[0][0] for costs in rounds)
        print(f"| {name} | {seconds:.1f} | {ratio:.2f} | {peak:.0f} |")
    print(f"\nThe fork's target is {MOST}.")
    return int(ratio > MOST)
