"""Times collation in a worker, and whole loaders with workers, beside stock. Hand-over and starting are included.

Exits with 1 if the batches differ, or a target is missed.
"""

import tempfile
from pathlib import Path
from typing import Any

from benchmarks.sides import both_sides, serve
from tests.collections.asr.bad_data.clips import LOADERS, clip, data_set
from tests.collections.asr.ranks.models import build

UTTERANCES, SECONDS, BATCH_SIZE = 2048, 24, 32  # at 8 kHz, as many samples as 12 s at 16 kHz
ROUNDS, MOST_COLLATION_RATIO, MOST_LOADER_RATIO = 7, 1 / 1.7, 2 / 3


def make_loader(data: dict[str, Any]) -> Any:
    """With `decoded`, its worker is handed utterances that have been read already."""
    from torch.utils.data import DataLoader

    is_decoded = data.pop("decoded", False)
    loader = build("ctc", train_ds=data).train_dataloader()
    if not is_decoded:
        return loader
    utterances: Any = [loader.dataset[index] for index in range(BATCH_SIZE)] * (UTTERANCES // BATCH_SIZE)
    return DataLoader(utterances, BATCH_SIZE, num_workers=1, collate_fn=loader.collate_fn)


def measure(folder: Path) -> bool:
    text = "do re mi fa sol " * 9
    rows = [clip(folder / f"{n}.wav", SECONDS - n % 128 / 100, text) for n in range(UTTERANCES)]
    options = {"batch_size": BATCH_SIZE, "max_duration": 30, "num_workers": 1}
    cases = [("collation alone", data_set("plain", folder, rows, decoded=True, **options), MOST_COLLATION_RATIO)]
    cases += [(name, data_set(name, folder, rows, 2, **options), MOST_LOADER_RATIO) for name in LOADERS]
    print("| Loader | Stock, µs an utterance | Ratio | Target | Same batches |\n|---|---|---|---|---|")
    met = True
    with both_sides("workers", folder) as compare:
        for name, data, most in cases:
            seconds, ratio, same = compare(data, ROUNDS)
            usual = seconds * 1e6 / UTTERANCES
            print(f"| {name} | {usual:.0f} | {ratio:.2f} | {most:.2f} | {'yes' if same else 'NO'} |", flush=True)
            met &= same and ratio <= most
    return met


def main(arguments: list[str]) -> int:
    if arguments == ["serve"]:
        serve(make_loader)
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        return int(not measure(Path(scratch)))
