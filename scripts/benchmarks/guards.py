"""Times an epoch of clean data inside a fit, with the guards on and with on_bad_sample=off.

The model's step does nothing, so the time is the loader's and the Trainer's. Exits with 1 if the guards add 3% to it,
or change a batch.
"""

import os
import statistics
import tempfile
import time
import zlib
from contextlib import redirect_stdout
from pathlib import Path

from tests.collections.asr.bad_data.clips import LOADERS, clip, data_set
from tests.collections.asr.ranks.models import build
from tests.collections.asr.tiny_models import build_trainer
from tests.collections.asr.tone_corpus import SAMPLE_RATE
from tests.multirank import run_ranks

UTTERANCES, SECONDS, BATCH_SIZE = 128, 24, 32  # at 8 kHz, as many samples as 12 s at 16 kHz
ROUNDS, MOST_RATIO = 40, 1.03
# Whether glibc happens to hand a batch's memory back to the system moves the time by more than is being measured.
STEADY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def timed_fit(model: object, with_checksum: bool = False) -> tuple[float, int]:
    """The CPU seconds of the second epoch, and a checksum of the batches."""
    import torch
    from lightning.pytorch.callbacks import LambdaCallback

    marks, checksum = [], 0

    def step(batch: list[torch.Tensor], *_: int) -> None:
        nonlocal checksum
        for part in batch if with_checksum else ():
            checksum = zlib.crc32(part.numpy().tobytes(), checksum)

    vars(model)["training_step"] = step
    clock = LambdaCallback(on_train_epoch_end=lambda *_: marks.append(time.process_time()))
    build_trainer(callbacks=[clock], max_epochs=2, limit_val_batches=0).fit(model)
    return marks[1] - marks[0], checksum


def compare(data: dict[str, object]) -> tuple[float, float, bool]:
    """The median seconds with the guards off, the median ratio, and whether the batches are the same."""
    off, on = (build("ctc", train_ds=data | {"on_bad_sample": policy}) for policy in ("off", "skip"))
    same = timed_fit(off, with_checksum=True)[1] == timed_fit(on, with_checksum=True)[1]
    pairs = [(timed_fit(off)[0], timed_fit(on)[0]) for _ in range(ROUNDS)]
    return statistics.median(first for first, _ in pairs), statistics.median(b / a for a, b in pairs), same


def measure(folder: Path) -> bool:
    rows = [clip(folder / f"{n}.wav", SECONDS - n / 100, text="do re mi fa sol " * 7) for n in range(UTTERANCES)]
    with_rate = [row | {"sampling_rate": SAMPLE_RATE} for row in rows]
    cases = [(loader, loader, rows) for loader in LOADERS] + [("lhotse, with sampling_rate", "lhotse", with_rate)]
    print("| Loader | Guards off, µs an utterance | Ratio | Same batches |\n|---|---|---|---|")
    met = True
    for name, loader, listed in cases:
        data = data_set(loader, folder, listed, 2, batch_size=BATCH_SIZE, max_duration=30)
        with redirect_stdout(None):
            [(seconds, ratio, same)] = run_ranks(1, compare, data, timeout=900)
        print(f"| {name} | {seconds * 1e6 / UTTERANCES:.0f} | {ratio:.3f} | {'yes' if same else 'NO'} |", flush=True)
        met &= same and ratio < MOST_RATIO
    return met


def main(_: list[str]) -> int:
    os.environ.update(STEADY)
    with tempfile.TemporaryDirectory() as scratch:
        return int(not measure(Path(scratch)))
