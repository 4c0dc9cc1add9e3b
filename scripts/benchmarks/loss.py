"""Times the transducer losses, forward plus backward, as ratios to one log_softmax on the same logits. Linux only.

Exits with 1 if the lattice loss misses a target on CPU.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from benchmarks import ENTRY_POINT, ROOT
from forklib import upstream

BATCH, FRAMES, TOKENS = 4, 200, 50
RAGGED_FRAMES, RAGGED_TOKENS = [200, 190, 170, 150], [45, 50, 30, 40]
LOSSES: dict[str, tuple[str, dict[str, Any]]] = {
    "RNNT": ("default", {}),
    "TDT": ("tdt", {"durations": [0, 1, 2, 3, 4], "sigma": 0.02}),
    "multi-blank": ("multiblank_rnnt", {"big_blank_durations": [2, 4, 8], "sigma": 0.02}),
}
# By the number of tokens: the most time for each loss, and the most memory.
TIME_TARGETS = {1025: {"RNNT": 1.0, "TDT": 1.25, "multi-blank": 1.25}, 128: {"RNNT": 3, "TDT": 4.5, "multi-blank": 3}}
MEMORY_TARGETS = {1025: 1.1, 128: 1.6}
MOST_REPEATS, MOST_SECONDS = 9, 6

Step = Callable[[], object]


@dataclass(frozen=True)
class Case:
    loss: str
    vocabulary: int
    ragged: bool
    scale: int = 1

    def inputs(self, device: str, small: bool = False) -> list[torch.Tensor]:
        frames, tokens = (RAGGED_FRAMES, RAGGED_TOKENS) if self.ragged else ([FRAMES] * BATCH, [TOKENS] * BATCH)
        frames, tokens = ([self.scale * length for length in lengths] * self.scale**2 for lengths in (frames, tokens))
        if small:
            frames, tokens = [10, 9], [3, 2]
        outputs = self.vocabulary + len(LOSSES[self.loss][1].get("durations", ()))
        logits = torch.randn(len(frames), max(frames), max(tokens) + 1, outputs, device=device, requires_grad=True)
        labels = torch.randint(self.vocabulary - 4, (len(frames), max(tokens)))
        return [logits, *(torch.as_tensor(values, device=device) for values in (labels, frames, tokens))]


CASES = [Case(loss, size, ragged) for size in TIME_TARGETS for loss in LOSSES for ragged in (False, True)]


def loss_step(side: str, case: Case, tensors: list[torch.Tensor]) -> Step:
    logits, blank = tensors[0], case.vocabulary - 1
    if side == "torchaudio":
        from torchaudio.functional import rnnt_loss

        integers = [tensor.int() for tensor in tensors[1:]]
        return lambda: torch.autograd.grad(rnnt_loss(logits, *integers, blank=blank), logits)

    from nemo.collections.asr.losses.rnnt import RNNTLoss

    name, settings = LOSSES[case.loss]
    loss = RNNTLoss(blank, "mean_batch", "lattice" if side.startswith("lattice") else name, dict(settings))
    arguments = dict(zip(("log_probs", "targets", "input_lengths", "target_lengths"), tensors, strict=True))
    return lambda: torch.autograd.grad(loss(**arguments), logits)


def seconds(step: Step, device: str) -> float:
    """CPU time on a CPU, so that other work on the machine counts for little; wall time on a GPU."""
    clock = time.process_time if device == "cpu" else time.perf_counter
    start = clock()
    step()
    if device != "cpu":
        torch.cuda.synchronize()
    return clock() - start


def peak_bytes(step: Step, device: str) -> int:
    """The most memory in use during the step, above what was in use before it."""
    if device != "cpu":
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        step()
        return torch.cuda.max_memory_allocated() - before

    def high_water_mark() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    Path("/proc/self/clear_refs").write_text("5")  # lowers the mark to the present size
    before = high_water_mark()
    step()
    return high_water_mark() - before


def measure(side: str, case: Case, device: str) -> dict[str, float] | str:
    torch.manual_seed(0)
    if side == "torchaudio" and case.loss != "RNNT":
        return "lacks it"
    try:
        loss_step(side, case, case.inputs(device, small=True))()  # loads and compiles whatever is needed once
    except Exception as error:
        print(f"{side}, {case.loss}: {type(error).__name__}: {error}", file=sys.stderr)
        return "fails"
    tensors = case.inputs(device)
    logits, step = tensors[0], loss_step(side, case, tensors)
    memory = peak_bytes(step, device) / logits.nbytes

    ones = torch.ones_like(logits)

    def log_softmax() -> object:
        return torch.autograd.grad(logits.log_softmax(dim=-1), logits, ones)

    log_softmax()  # torch imports modules at the first backward pass from a given gradient
    pairs: list[tuple[float, float]] = []
    while len(pairs) < MOST_REPEATS and sum(map(sum, pairs)) < MOST_SECONDS:
        unit = seconds(log_softmax, device)
        pairs.append((seconds(step, device), unit))
    own, unit = (statistics.median(column) for column in zip(*pairs, strict=True))
    return {"seconds": own, "time": own / unit, "memory": memory}


def measure_side(side: str, device: str, scale: int) -> None:
    """Imports once, and forks for each case, so that no case reuses memory that an earlier one freed."""
    if side == "lattice without Triton":
        sys.modules["triton"] = None  # type: ignore[assignment]
    try:
        __import__("torchaudio.functional" if side == "torchaudio" else "nemo.collections.asr")
    except (ImportError, OSError) as error:
        print(f"{side} doesn't import: {error}", file=sys.stderr)
        results: list[dict[str, float] | str] = ["not installed"] * len(CASES)
    else:
        calls = [(side, replace(case, scale=scale), device) for case in CASES]
        if device != "cpu":  # CUDA doesn't survive a fork, and its allocator counts exactly
            results = [measure(*call) for call in calls]
        else:
            with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
                results = pool.starmap(measure, calls, chunksize=1)
    print("\n" + json.dumps(results))


def run_side(side: str, python: str, device: str, scale: int) -> list[Any]:
    environment = dict(os.environ, OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", WANDB_MODE="disabled")
    if side == "stock":
        paths = [str(upstream.unpack_stock(ROOT)), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    print(f"measuring {side}", file=sys.stderr)
    arguments = ["--side", side, "--device", device, "--scale", str(scale)]
    output = subprocess.check_output([python, str(ENTRY_POINT), "loss", *arguments], env=environment)
    return list(json.loads(output.splitlines()[-1]))


def cell(result: dict[str, float] | str) -> str:
    if isinstance(result, str):
        return result
    return f"{result['time']:.2f}x ({result['seconds']:.3g} s), {result['memory']:.2f}x"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--torchaudio-python", default=sys.executable, help="a Python in which torchaudio imports")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the lengths, and its square the batch")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.side:
        measure_side(options.side, options.device, options.scale)
        return 0

    gpu_sides = ["lattice without Triton", "kernels"] if options.device != "cpu" else []
    sides = ["lattice", *gpu_sides, "stock", "torchaudio"]
    pythons = {"torchaudio": options.torchaudio_python}
    columns = [run_side(side, pythons.get(side, sys.executable), options.device, options.scale) for side in sides]
    print("Each cell: time over log_softmax's (seconds), and peak memory over the logits' size.\n")
    print("| Loss | V | Lengths | CPU target | " + " | ".join(sides) + " |\n" + "|---" * (4 + len(sides)) + "|")
    missed, has_targets = False, options.device == "cpu" and options.scale == 1
    for case, ours, *others in zip(CASES, *columns, strict=True):
        most_time, most_memory = TIME_TARGETS[case.vocabulary][case.loss], MEMORY_TARGETS[case.vocabulary]
        met = not isinstance(ours, str) and ours["time"] <= most_time and ours["memory"] <= most_memory
        missed |= not met and has_targets
        target = f"{most_time}x, {most_memory}x" + ("" if met or not has_targets else " MISSED")
        row = [case.loss, str(case.vocabulary), "ragged" if case.ragged else "full", target]
        print("| " + " | ".join(row + [cell(result) for result in (ours, *others)]) + " |")
    return int(missed)
