"""Measures the host memory and loading time of large manifests on two ranks, beside stock. Linux only.

Exits with 1 if a target is missed. At the default sizes it needs 12 GB of memory and 20 GB of temporary files.
"""

import argparse
import io
import shutil
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from benchmarks.memory.corpus import LAYOUTS, READERS, WORKERS, Corpus, manifest_bytes, write_tokenizer
from benchmarks.memory.plot import plot_epoch
from benchmarks.memory.reading import RANKS, Figures, read
from tests.fork.stock import on_stock
from tests.multirank import run_ranks

MOST_LINES_ON_STOCK = PLOTTED_LINES = 1_000_000
SIZE_FACTOR, BYTES_A_LINE_A_RANK, PEAK_FACTOR, MOST_WORKER_GROWTH, LOAD_SPEED_UP = 1.3, 64, 2, 5, 15
SMALLEST, HOUR = 100_000, 3600


def on_ranks(*arguments: Any, **side: Any) -> Figures:
    """The ranks' logs are shown only if they fail."""
    logs = io.StringIO()
    try:
        with redirect_stdout(logs):
            figures: Figures = run_ranks(RANKS, read, *arguments, patience=60, timeout=HOUR, **side)[0]
    except Exception:
        print(logs.getvalue())
        raise
    return figures


def print_row(layout: str, lines: int, size: int, stock: Figures | None, fork: Figures) -> bool:
    """Says whether the row meets its targets."""

    def pair(name: str, unit: float, form: str) -> str:
        return " → ".join(format(getattr(side, name) / unit, form) for side in (stock, fork) if side)

    limit = SIZE_FACTOR * size + BYTES_A_LINE_A_RANK * RANKS * lines
    speed_up = stock.load_seconds / fork.load_seconds if stock else None
    cells = [layout, f"{lines:,}", pair("load_seconds", 1, ".2f") + (f" ({speed_up:.1f}x)" if speed_up else "")]
    cells += [pair("held", lines, ",.0f"), f"{fork.held / limit:.2f}", f"{fork.peak / limit:.2f}"]
    print(f"| {' | '.join([*cells, pair('with_workers', 1e9, '.2f')])} |", flush=True)
    is_fast = speed_up is None or speed_up >= (1 if layout == "Lhotse" else LOAD_SPEED_UP)
    return is_fast and fork.held <= limit and fork.peak <= PEAK_FACTOR * limit


def print_growth(name: str, layout: str, workers: dict[int, int]) -> float:
    """Between the two largest sizes."""
    (fewer, small), (more, large) = sorted(workers.items())[-2:]
    growth = (large - small) / (more - fewer)
    print(f"| {name} | {layout} | {fewer:,} → {more:,} | {small / 1e6:.0f} → {large / 1e6:.0f} | {growth:.2f} |")
    return growth


def measure(folder: Path, sizes: list[int], layouts: list[str], plot: Path | None, most_on_stock: int) -> bool:
    tokenizer, warm_up = write_tokenizer(folder / "tokenizer"), Corpus(folder / "warm-up", 10_000)
    print(f"{RANKS} ranks with {WORKERS} workers each. A worker reads 1/{READERS} of the lines. Stock → fork.\n")
    print("| Layout | Lines | Load, CPU s | Held, B a line | Held / limit | Peak / limit | With workers, GB |")
    print("|---|---|---|---|---|---|---|")
    met, workers = True, {(name, layout): dict[int, int]() for name in ("stock", "fork") for layout in layouts}
    for lines in sizes:
        corpus = Corpus(folder / f"{lines:09}", lines)
        for layout in layouts:
            data, spawn = corpus.config(layout), "spawn" in layout
            is_plotted = plot is not None and (layout, lines) == ("plain", PLOTTED_LINES)
            arguments = tokenizer, warm_up.config(layout), data, lines, spawn, is_plotted
            # Stock's BPE data sets don't pickle, so it can't spawn.
            stock = on_ranks(*arguments, **on_stock()) if lines <= most_on_stock and not spawn else None
            fork = on_ranks(*arguments)
            met &= print_row(layout, lines, manifest_bytes(data), stock, fork)
            workers["fork", layout][lines] = fork.worker
            if stock:
                workers["stock", layout][lines] = stock.worker
            if stock and plot and is_plotted:
                title = f"Host memory: {lines:,} lines, {RANKS} ranks, {WORKERS} workers each"
                plot_epoch({"Stock 3.0.0": stock.epoch, "NeMo Steady": fork.epoch}, title, plot)
        shutil.rmtree(corpus.folder)

    print("\n| NeMo | Layout | Lines | A worker's own MB | Growth, B a line |\n|---|---|---|---|---|")
    for (name, layout), by_lines in workers.items():
        if len(by_lines) > 1:
            met &= print_growth(name, layout, by_lines) < MOST_WORKER_GROWTH or name == "stock"
    return met


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, nargs="+", default=[SMALLEST, 1_000_000, 12_000_000])
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--plot", type=Path, help=f"where to draw a whole epoch of {PLOTTED_LINES:,} plain lines")
    parser.add_argument("--most-on-stock", type=int, default=MOST_LINES_ON_STOCK, help="the most lines to give stock")
    options = parser.parse_args(arguments)
    if any(lines <= 0 or lines % SMALLEST for lines in options.lines):
        parser.error(f"--lines takes multiples of {SMALLEST}")
    if options.plot and (PLOTTED_LINES not in options.lines or "plain" not in options.layouts):
        parser.error(f"--plot needs the plain layout and {PLOTTED_LINES} among the --lines")
    with tempfile.TemporaryDirectory() as folder:
        sizes = sorted(set(options.lines))
        return 0 if measure(Path(folder), sizes, options.layouts, options.plot, options.most_on_stock) else 1
