"""Times each loader on clean data, beside stock, and checks that the batches are the same.

Exits with 1 if they differ, or if the fork takes 3% more CPU time.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from sides import both_sides, serve
from tests.collections.asr.bad_data.clips import LOADERS, clip, data_set
from tests.collections.asr.ranks.models import build
from tests.collections.asr.tone_corpus import SAMPLE_RATE

UTTERANCES, SECONDS, BATCH_SIZE = 128, 24, 32  # at 8 kHz, as many samples as 12 s at 16 kHz
ROUNDS, MOST_RATIO = 80, 1.03
# Whether glibc happens to hand a batch's memory back to the system moves the time by more than is being measured.
STEADY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def measure(folder: Path) -> bool:
    rows = [clip(folder / f"{n}.wav", SECONDS - n / 100, text="do re mi fa sol " * 7) for n in range(UTTERANCES)]
    print("| Loader | Stock, µs an utterance | Ratio | Same batches |\n|---|---|---|---|")
    met = True
    with both_sides(__file__, folder, **STEADY) as compare:
        with_rate = [row | {"sampling_rate": SAMPLE_RATE} for row in rows]
        cases = [(loader, loader, rows) for loader in LOADERS] + [("lhotse, with sampling_rate", "lhotse", with_rate)]
        for name, loader, listed in cases:
            data = data_set(loader, folder, listed, 2, batch_size=BATCH_SIZE, max_duration=30)
            seconds, ratio, same = compare(data, ROUNDS)
            print(
                f"| {name} | {seconds * 1e6 / UTTERANCES:.0f} | {ratio:.3f} | {'yes' if same else 'NO'} |", flush=True
            )
            met &= same and ratio < MOST_RATIO
    return met


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve(lambda data: build("ctc", train_ds=data).train_dataloader())
    else:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(0 if measure(Path(scratch)) else 1)
