"""Keeps stock and the fork each in a process of its own, so that a benchmark can time them in turn."""

import json
import os
import resource
import statistics
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks import ENTRY_POINT, ROOT
from forklib import upstream

_ANSWER = "answer:"


class Comparison(NamedTuple):
    """Medians over the rounds."""

    stock_seconds: float
    ratio: float
    same_batches: bool


def serve(make_loader: Callable[[Any], Iterable[Any]]) -> None:
    """For each request on standard input, gives the CPU seconds of a pass, and a checksum of the batches."""
    loaders: dict[str, tuple[Any, int]] = {}
    for line in sys.stdin:
        if line not in loaders:
            loader, checksum = make_loader(json.loads(line)), 0
            for part in (part for batch in loader for part in batch):
                checksum = zlib.crc32(part.numpy().tobytes(), checksum)
            loaders[line] = loader, checksum
        start = _cpu_seconds()
        for _ in loaders[line][0]:
            pass
        print(_ANSWER, json.dumps([_cpu_seconds() - start, loaders[line][1]]), flush=True)


@contextmanager
def both_sides(benchmark: str, folder: Path, **variables: str) -> Iterator[Callable[[Any, int], Comparison]]:
    """Starts `<benchmark> serve` twice. Gives a function that compares so many passes over one request."""

    def compare(request: Any, rounds: int) -> Comparison:
        pairs = [(stock.timed_pass(request), fork.timed_pass(request)) for _ in range(rounds)]
        ratio = statistics.median(after[0] / before[0] for before, after in pairs)
        return Comparison(statistics.median(before[0] for before, _ in pairs), ratio, pairs[0][0][1] == pairs[0][1][1])

    variables["OMP_NUM_THREADS"] = "1"
    stock = _Side(benchmark, folder / "stock.log", variables | {"PYTHONPATH": str(upstream.unpack_stock(ROOT))})
    fork = _Side(benchmark, folder / "fork.log", variables)
    with stock.process, fork.process:
        yield compare


class _Side:
    def __init__(self, benchmark: str, log: Path, variables: dict[str, str]) -> None:
        self._log = log
        with log.open("w") as file:
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": file, "text": True}
            command = [sys.executable, str(ENTRY_POINT), benchmark, "serve"]
            self.process: Any = subprocess.Popen(command, cwd=log.parent, env=os.environ | variables, **pipes)

    def timed_pass(self, request: Any) -> Any:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith(_ANSWER):
                return json.loads(line.removeprefix(_ANSWER))
        sys.exit(self._log.read_text())


def _cpu_seconds() -> float:
    """With those of the workers, ended or persistent."""
    own = sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return own + sum(sum(worker.cpu_times()[:2]) for worker in psutil.Process().children())
