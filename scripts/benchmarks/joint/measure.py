"""Measures the fused joint with its loss: in tiles, with its logits built ("dense"), and on stock. Linux only.

Exits with 1 if the tiles miss a target on CPU.
"""

import argparse
import json
import math
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

from benchmarks import ENTRY_POINT, ROOT
from benchmarks.joint import steps
from benchmarks.joint.cases import Case
from forklib import upstream

FORMATS = {
    "time": "{:.2f}x",
    "seconds": "{:.1f} s",
    "memory": "{:,.0f} MB",
    "error": "{:.1e}",
    "launches": "{:,.0f} launches",
    "syncs": "{:.0f} syncs",
}
ALL, FORK = ("tiles", "dense", "kernels", "stock"), ("tiles", "dense", "kernels")


class Row(NamedTuple):
    case: Case
    targets: steps.Figures
    sides: tuple[str, ...] = ALL


TABLES: dict[str, tuple[Callable[[Case, str, str], steps.Figures], list[Row]]] = {
    "cost": (
        steps.joint_cost,
        [
            Row(Case("RNNT", 1025, 4), {"time": 1.6, "memory": 64}),
            Row(Case("RNNT", 1025, 4, True), {"time": 0.8, "memory": 64}),
            Row(Case("TDT", 1025, 4), {"time": 1.6, "memory": 64}),
            Row(Case("TDT", 1025, 4, True), {"time": 0.8, "memory": 64}),
            Row(Case("TDT", 8193, 2, True), {"time": 0.8, "memory": 200}),
            Row(Case("TDT", 1025, 32, True), {"time": 0.8, "memory": 64 + 5 * 28}, ("tiles",)),
            Row(Case("HAT", 1025, 4), {}, FORK),
            Row(Case("adapter", 1025, 4, True), {}, FORK),
        ],
    ),
    "error": (
        steps.gradient_error,
        [
            Row(Case(kind, 1025, 2, is_aligned), {"error": 2e-5}, FORK)
            for kind, is_aligned in (("RNNT", True), ("TDT", False))
        ],
    ),
    "launches": (
        steps.launches,
        [Row(Case(kind, 1025, 16), {"launches": 400, "syncs": 3}, ("tiles", "dense")) for kind in ("RNNT", "TDT")],
    ),
    "decoding": (steps.decoding, [Row(Case("RNNT", 1025, 16, True), {"time": 1.15}, ("tiles", "stock"))]),
    "training": (
        steps.training_step,
        [Row(Case("RNNT", 1025, 4), {}), Row(Case("RNNT", 8193, 2), {})],
    ),
}


def measure(table: str, row: Row, side: str, device: str) -> steps.Figures | str:
    if side not in row.sides:
        return "not run"
    try:
        return TABLES[table][0](row.case, side, device)
    except Exception as error:
        print(f"{side}, {row.case}: {type(error).__name__}: {error}", file=sys.stderr)
        return "fails"


def measure_side(side: str, tables: list[str], device: str) -> None:
    """Imports once, and forks for each case, so that no case reuses memory that an earlier one freed."""
    from nemo.utils import logging

    __import__("nemo.collections.asr.models")
    logging.setLevel(logging.ERROR)
    calls = [(table, row, side, device) for table in tables for row in TABLES[table][1]]
    if device != "cpu":  # CUDA doesn't survive a fork, and its allocator counts exactly
        results = [measure(*call) for call in calls]
    else:
        with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
            results = pool.starmap(measure, calls, chunksize=1)
    print("\n" + json.dumps(results))


def run_side(side: str, tables: list[str], device: str) -> list[steps.Figures | str]:
    environment = dict(os.environ, OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", WANDB_MODE="disabled")
    if side == "stock":
        paths = [str(upstream.unpack_stock(ROOT)), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    print(f"measuring {side}", file=sys.stderr)
    command = [sys.executable, str(ENTRY_POINT), "joint", "--side", side, "--device", device, "--tables", *tables]
    return list(json.loads(subprocess.check_output(command, env=environment).splitlines()[-1]))


def cell(result: steps.Figures | str) -> str:
    return result if isinstance(result, str) else ", ".join(FORMATS[name].format(result[name]) for name in result)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=TABLES)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    on_cpu = options.device == "cpu"
    tables = [table for table in options.tables if on_cpu or table != "launches"]
    if options.side:
        measure_side(options.side, tables, options.device)
        return 0

    sides = [side for side in ALL if side != "kernels" or not on_cpu]
    results = zip(*(run_side(side, tables, options.device) for side in sides), strict=True)
    missed = False
    for table in tables:
        function, rows = TABLES[table]
        print(
            f"\n{function.__doc__}\n\n| Case | CPU target | {' | '.join(sides)} |\n" + "|---" * (2 + len(sides)) + "|"
        )
        for row in rows:
            ours, *others = next(results)
            figures = {} if isinstance(ours, str) else ours
            met = bool(figures) and all(figures.get(name, math.inf) <= most for name, most in row.targets.items())
            missed |= on_cpu and not met
            target = cell(row.targets) + (" MISSED" if on_cpu and not met else "")
            print("| " + " | ".join([str(row.case), target, *map(cell, (ours, *others))]) + " |")
    return int(missed)
