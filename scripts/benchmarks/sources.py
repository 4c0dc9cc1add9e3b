"""Times building a Lhotse loader over thousands of tarred sources, beside stock.

Exits with 1 if the fork takes over 1.5 times stock's CPU time, or if four times the sources take it over five times
as long.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.sides import both_sides, serve
from tests.collections.asr.bad_data.clips import data_set, good_clips
from tests.collections.asr.ranks.models import build

COUNTS, ROUNDS, MOST_RATIO, MOST_GROWTH = (1250, 5000), 3, 1.5, 5
ROWS, PADDING = 40, 6700  # few rows, which suits stock, in a manifest that is large enough for shared memory


class Building:
    """What ``serve`` times as a pass is the building of the loader."""

    def __init__(self, data: dict[str, object]) -> None:
        self._model, self._data = build("ctc"), data

    def __iter__(self) -> Iterator[object]:
        from omegaconf import OmegaConf

        self._model._setup_dataloader_from_config(OmegaConf.create(self._data))
        return iter(())


def measure(folder: Path) -> bool:
    data = data_set("lhotse-tarred", folder, good_clips(folder, 1), force_finite=False)
    row = json.loads(Path(data["manifest_filepath"]).read_text()) | {"note": "x" * PADDING}
    paths, seconds, met = [folder / f"{n}.json" for n in range(max(COUNTS))], [], True
    for path in paths:
        path.write_text((json.dumps(row) + "\n") * ROWS)
    print("| Sources | Stock, CPU s | Ratio |\n|---|---|---|")
    with both_sides("sources", folder) as compare:
        for count in COUNTS:
            manifests, shards = [[str(path)] for path in paths[:count]], [[data["tarred_audio_filepaths"]]] * count
            sources = {"manifest_filepath": manifests, "tarred_audio_filepaths": shards}
            stock_seconds, ratio, _ = compare(data | sources, ROUNDS)
            print(f"| {count:,} | {stock_seconds:.1f} | {ratio:.2f} |", flush=True)
            seconds.append(stock_seconds * ratio)
            met &= ratio <= MOST_RATIO
    return met and seconds[1] <= MOST_GROWTH * seconds[0]


def main(arguments: list[str]) -> int:
    if arguments == ["serve"]:
        serve(Building)
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        return int(not measure(Path(scratch)))
