"""Times each loader on clean data, beside stock, and checks that the batches are the same.

Exits with 1 if they differ, or if the fork takes 3% more CPU time.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from forklib import upstream
from tests.collections.asr.bad_data.clips import LOADERS, clip, data_set
from tests.collections.asr.ranks.models import build
from tests.collections.asr.tone_corpus import SAMPLE_RATE

UTTERANCES, SECONDS, BATCH_SIZE = 128, 24, 32  # at 8 kHz, as many samples as 12 s at 16 kHz
ROUNDS, MOST_RATIO = 80, 1.03
ROOT = Path(__file__).resolve().parents[1]
ANSWER = "answer:"
# Whether glibc happens to hand a batch's memory back to the system moves the time by more than is being measured.
STEADY = {"OMP_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def serve() -> None:
    """For each config on standard input, gives the CPU seconds of a pass, and a checksum of the batches."""
    loaders: dict[str, tuple[Any, int]] = {}
    for line in sys.stdin:
        if line not in loaders:
            loader = build("ctc", train_ds=json.loads(line)).train_dataloader()
            loaders[line] = loader, zlib.crc32(b"".join(part.numpy().tobytes() for batch in loader for part in batch))
        start = time.process_time()
        for _ in loaders[line][0]:
            pass
        print(ANSWER, json.dumps([time.process_time() - start, loaders[line][1]]), flush=True)


class Side:
    """A process that has imported stock or the fork."""

    def __init__(self, folder: Path, variables: dict[str, str]) -> None:
        self._log = folder / f"log{len(variables)}.txt"
        with self._log.open("w") as log:
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "text": True}
            command = [sys.executable, str(Path(__file__).resolve()), "serve"]
            self.process: Any = subprocess.Popen(command, cwd=folder, env=os.environ | STEADY | variables, **pipes)

    def timed_pass(self, data: dict[str, Any]) -> Any:
        print(json.dumps(data), file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith(ANSWER):
                return json.loads(line.removeprefix(ANSWER))
        sys.exit(self._log.read_text())


def measure(folder: Path) -> bool:
    rows = [clip(folder / f"{n}.wav", SECONDS - n / 100, text="do re mi fa sol " * 7) for n in range(UTTERANCES)]
    stock, fork = Side(folder, {"PYTHONPATH": str(upstream.unpack_stock(ROOT))}), Side(folder, {})
    print("| Loader | Stock, µs an utterance | Ratio | Same batches |\n|---|---|---|---|")
    met = True
    with stock.process, fork.process:
        with_rate = [row | {"sampling_rate": SAMPLE_RATE} for row in rows]
        cases = [(loader, loader, rows) for loader in LOADERS] + [("lhotse, with sampling_rate", "lhotse", with_rate)]
        for name, loader, listed in cases:
            data = data_set(loader, folder, listed, 2, batch_size=BATCH_SIZE, max_duration=30)
            pairs = [(stock.timed_pass(data), fork.timed_pass(data)) for _ in range(ROUNDS)]
            ratio = statistics.median(after[0] / before[0] for before, after in pairs)
            usual = statistics.median(before[0] for before, _ in pairs) * 1e6 / UTTERANCES
            same = pairs[0][0][1] == pairs[0][1][1]
            print(f"| {name} | {usual:.0f} | {ratio:.3f} | {'yes' if same else 'NO'} |", flush=True)
            met &= same and ratio < MOST_RATIO
    return met


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(0 if measure(Path(scratch)) else 1)
