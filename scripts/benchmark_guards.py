"""Times each loader on clean data, beside stock, and checks that the batches are the same. Linux only.

Exits with 1 if they differ, or if the fork takes 3% more CPU time.
"""

import io
import sys
import tempfile
import time
import zlib
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.collections.asr.bad_data.clips import LOADERS, clip, data_set
from tests.collections.asr.ranks.models import build
from tests.fork.stock import on_stock
from tests.multirank import run_ranks

UTTERANCES, SECONDS, BATCH_SIZE = 256, 24, 32  # at 8 kHz, as many samples as 12 s at 16 kHz
ROUNDS, PASSES = 5, 7
MOST_RATIO = 1.03
Config = dict[str, Any]


def timed_passes(data: Config) -> tuple[float, int]:
    """The CPU seconds of the quickest pass, and a checksum of the batches."""
    loader = build("ctc", train_ds=data).train_dataloader()
    checksum = 0
    for tensor in (tensor for batch in loader for tensor in batch):
        checksum = zlib.crc32(tensor.numpy().tobytes(), checksum)
    seconds = []
    for _ in range(PASSES):
        start = time.process_time()
        for _ in loader:
            pass
        seconds.append(time.process_time() - start)
    return min(seconds), checksum


def time_loaders(sets: list[Config]) -> list[tuple[float, int]]:
    return [timed_passes(data) for data in sets]


def measure(folder: Path) -> bool:
    rows = [clip(folder / f"{n}.wav", SECONDS - n / 100, text="do re mi fa sol " * 7) for n in range(UTTERANCES)]
    sets = [data_set(name, folder, rows, 2, batch_size=BATCH_SIZE, max_duration=30) for name in LOADERS]
    with redirect_stdout(io.StringIO()):
        stock, fork = (
            [run_ranks(1, time_loaders, sets, **side)[0] for _ in range(ROUNDS)] for side in (on_stock(), {})
        )

    print("| Loader | Stock, µs an utterance | NeMo Steady | Ratio | Same batches |\n|---|---|---|---|---|")
    met = True
    for index, name in enumerate(LOADERS):
        before, after = (min(one[index][0] for one in side) * 1e6 / UTTERANCES for side in (stock, fork))
        same = len({one[index][1] for one in stock + fork}) == 1
        print(f"| {name} | {before:.0f} | {after:.0f} | {after / before:.2f} | {'yes' if same else 'NO'} |")
        met &= same and after / before < MOST_RATIO
    return met


if __name__ == "__main__":
    # The rank finds its function by its module's name, and its own __main__ is another.
    import benchmark_guards

    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if benchmark_guards.measure(Path(scratch)) else 1)
