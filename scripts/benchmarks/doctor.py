"""Times nemo-doctor: its quick answers, and the headers that a core checks in a second. Linux only.

Exits with 1 if a target is missed.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

FILES, FEW_ROWS, MANY_ROWS, SECONDS, SAMPLE_RATE = 2_000, 2_000, 402_000, 4, 16_000
MOST_SECONDS, LEAST_HEADERS = 3, 5_000


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all its processes
    peak_mib: float  # of the largest


def doctor(*arguments: object) -> Usage:
    start, command = time.monotonic(), [str(Path(sys.executable).with_name("nemo-doctor")), *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} found faults, or failed")
    return Usage(time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def check(folder: Path, rows: int) -> Usage:
    with (manifest := folder / f"{rows}.json").open("w") as file:
        for row in range(rows):
            fields = {"audio_filepath": f"{folder}/{row % FILES}.wav", "duration": SECONDS, "text": "one two " * 8}
            print(json.dumps(fields), file=file)
    return doctor("data", manifest)


def main(_: list[str]) -> int:
    quick = {name: statistics.median(doctor(name).seconds for _ in range(5)) for name in ("--help", "env")}
    with tempfile.TemporaryDirectory() as folder:
        for number in range(FILES):
            soundfile.write(f"{folder}/{number}.wav", np.zeros(SECONDS * SAMPLE_RATE, "int16"), SAMPLE_RATE)
        few, many = check(Path(folder), FEW_ROWS), check(Path(folder), MANY_ROWS)
    rate = (MANY_ROWS - FEW_ROWS) / (many.cpu_seconds - few.cpu_seconds)
    print("| Measure | Result | Target |\n|---|---|---|")
    for name, seconds in quick.items():
        print(f"| `{name}` | {seconds:.2f} s | Under {MOST_SECONDS} s |")
    print(f"| `data`: WAV headers a second a core | {rate:,.0f} | {LEAST_HEADERS:,} |")
    print(f"| `data`: {FEW_ROWS:,} rows, mostly importing NeMo | {few.cpu_seconds:.1f} CPU s | |")
    print(
        f"| `data`: peak memory, {FEW_ROWS:,} → {MANY_ROWS:,} rows | {few.peak_mib:.0f} → {many.peak_mib:.0f} MiB | |"
    )
    return int(rate < LEAST_HEADERS or max(quick.values()) >= MOST_SECONDS)
