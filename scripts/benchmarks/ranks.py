"""Measures what two gloo ranks spend on meeting each other, beside stock. Linux only.

Exits with 1 if validation's collectives grow with the data, or agreeing on the epoch's end costs 2% of a step.
"""

import io
import statistics
import tempfile
import time
from contextlib import redirect_stdout
from itertools import pairwise
from typing import Any

from tests.collections.asr.ranks.layouts import Corpus
from tests.collections.asr.ranks.models import build
from tests.collections.asr.tiny_models import build_trainer
from tests.fork.stock import on_stock
from tests.multirank import run_ranks
from tests.multirank.collectives import recorded_collectives

SIZES = (16, 64, 256)
STALL_SECONDS = 0.2
AGREEMENTS, MOST_AGREEMENT_SHARE = 1000, 0.02
Config = dict[str, Any]


def validation_collectives(kind: str, data: Config) -> int:
    trainer = build_trainer(use_distributed_sampler=True)
    model = build(kind, trainer, validation_ds=data)
    with recorded_collectives() as collectives:
        trainer.validate(model, verbose=False)
    return len(collectives)


def validation_seconds(data: Config, in_turn: bool) -> float:
    """Rank 1 stalls before each batch, or the ranks do in turn."""
    from lightning.pytorch.callbacks import LambdaCallback

    def stall(trainer: Any, model: Any, batch: Any, batch_idx: int) -> None:
        if trainer.global_rank == (batch_idx % 2 if in_turn else 1):
            time.sleep(STALL_SECONDS)

    times: list[float] = []
    clock = dict.fromkeys(["on_validation_start", "on_validation_end"], lambda *_: times.append(time.perf_counter()))
    callback = LambdaCallback(on_validation_batch_start=stall, **clock)
    trainer = build_trainer(use_distributed_sampler=True, callbacks=[callback])
    trainer.validate(build("ctc", trainer, validation_ds=data), verbose=False)
    return times[1] - times[0]


def step_and_agreement_seconds(data: Config, on_fork: bool) -> tuple[float, float]:
    """The agreement is timed on its own: within a step, it would be charged with a wait that the step has anyway."""
    from lightning.pytorch.callbacks import LambdaCallback

    starts: list[float] = []
    callback = LambdaCallback(on_train_batch_start=lambda *_: starts.append(time.perf_counter()))
    trainer = build_trainer(max_epochs=8, limit_val_batches=0, callbacks=[callback])
    trainer.fit(build("ctc", trainer, train_ds=data, encoder={"n_layers": 4}))
    step = statistics.median(later - earlier for earlier, later in pairwise(starts))
    if not on_fork:
        return step, 0

    from nemo.core.loops.collectives import numbers_by_rank

    start = time.perf_counter()
    for _ in range(AGREEMENTS):
        numbers_by_rank(1, trainer)
    return step, (time.perf_counter() - start) / AGREEMENTS


def on_two_ranks(function: Any, *arguments: Any, **options: Any) -> Any:
    """Rank 0's result. The ranks' logs are shown only if they fail."""
    logs = io.StringIO()
    try:
        with redirect_stdout(logs):
            return run_ranks(2, function, *arguments, **options)[0]
    except Exception:
        print(logs.getvalue())
        raise


def measure(corpus: Corpus) -> bool:
    def both(function: Any, *arguments: Any) -> list[Any]:
        return [on_two_ranks(function, *arguments, **on_stock()), on_two_ranks(function, *arguments)]

    def row(name: str, stock: float, fork: float) -> None:
        print(f"| {name} | {stock:.3g} | {fork:.3g} | {fork / stock:.2f} |", flush=True)

    print("| Measure | Stock | NeMo Steady | Ratio |\n|---|---|---|---|")
    counts = set()
    for kind, name in (("ctc", "CTC"), ("rnnt", "fused RNNT")):
        for size in SIZES:
            stock, fork = both(validation_collectives, kind, corpus.plain(size))
            counts.add((kind, fork))
            row(f"Collectives in a validation, {name}, {size} utterances", stock, fork)
    for in_turn, name in ((False, "one rank stalls"), (True, "the ranks stall in turn")):
        row(f"Seconds for a validation, {name}", *both(validation_seconds, corpus.plain(SIZES[-1]), in_turn))

    shards = corpus.tarred([SIZES[-1] // 2] * 2, batch_size=16)
    stock_step, _ = on_two_ranks(step_and_agreement_seconds, shards, False, **on_stock())
    step, agreement = on_two_ranks(step_and_agreement_seconds, shards, True)
    row("Seconds for a training step on tarred data", stock_step, step)
    print(f"\nAgreeing on the epoch's end: {agreement * 1000:.2f} ms, {agreement / step:.2%} of a step.")
    return len(counts) == 2 and agreement / step < MOST_AGREEMENT_SHARE


def main(_: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        return int(not measure(Corpus(folder, SIZES[-1])))
