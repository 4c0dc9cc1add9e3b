"""Measures what the watchdog costs, as a share of a training step in the same run. Linux only.

Two timings of a step differ by more than the whole cost, so each part is timed on its own and the parts are added up.
That includes the monitor's share of a core. The step counts with its CPU time, which load on the machine
doesn't stretch. Exits with 1 if the sum reaches 1%.
"""

import io
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path
from typing import Any

from tests.collections.asr.ranks.layouts import Corpus
from tests.collections.asr.ranks.models import build
from tests.collections.asr.tiny_models import build_trainer
from tests.multirank import run_ranks

BATCH, UTTERANCES, EPOCHS, REPEATS, MOST_SHARE = 16, 256, 5, 1000, 0.01


def seconds_of(function: Callable[[], object]) -> float:
    """CPU time, which other load on the machine doesn't add to."""
    start = time.thread_time()
    for _ in range(REPEATS):
        function()
    return (time.thread_time() - start) / REPEATS


def hook_seconds(trainer: Any, batch: Any) -> float:
    """A step's hooks through Lightning's dispatch, with the watchdog as the only callback and with none."""
    from lightning.pytorch.trainer.call import _call_callback_hooks as call

    from nemo.watchdog.callback import Watchdog
    from nemo.watchdog.current_files.record import note_batch_in_use

    def step() -> None:
        call(trainer, "on_train_batch_start", batch, 0)
        for hook in ("on_before_zero_grad", "on_before_backward", "on_before_optimizer_step"):
            call(trainer, hook, None)
        call(trainer, "on_after_backward")
        call(trainer, "on_train_batch_end", None, batch, 0)

    callbacks, seconds = trainer.callbacks, []
    for trainer.callbacks in ([callback for callback in callbacks if isinstance(callback, Watchdog)], []):
        seconds.append(seconds_of(step))
    trainer.callbacks = callbacks
    return seconds[0] - seconds[1] + seconds_of(lambda: note_batch_in_use(batch))


def note_seconds(loader: Any, batch: Any, paths: list[str], uses_lhotse: bool) -> float:
    """A batch's notes, around functions that read nothing."""
    from nemo.collections.asr.data.collation import in_reading_order
    from nemo.collections.asr.data.noted_cuts import noting_cuts
    from nemo.watchdog.current_files.record import noting_batch, noting_file

    def go_through(_: Any, cuts: Any) -> Any:
        list(in_reading_order.get()(list(cuts)))
        return batch

    read, collate, load = noting_file("path")(lambda *_: None), noting_batch(lambda: batch), noting_cuts(go_through)
    cuts = next(iter(loader.sampler)) if uses_lhotse else None

    def make_batch() -> None:
        for path in paths:
            read(None, path)
        load(None, cuts) if uses_lhotse else collate()

    return seconds_of(make_batch)


def train(data: dict[str, Any], paths: list[str]) -> dict[str, float]:
    import psutil
    from lightning.pytorch.callbacks import LambdaCallback

    from nemo.utils.exp_manager import exp_manager

    starts: list[float] = []
    batches: list[Any] = []
    at_start: list[float] = []
    found: dict[str, float] = {}

    def monitor() -> Any:
        return next(child for child in psutil.Process().children() if "watchdog" in " ".join(child.cmdline()))

    def monitor_seconds() -> float:
        return int(Path(f"/proc/{monitor().pid}/schedstat").read_text().split()[0]) / 1e9

    def begin_step(trainer: Any, model: Any, batch: Any, batch_idx: int) -> None:
        if trainer.current_epoch:  # the first warms up
            batches[:], at_start[:] = [batch], at_start or [monitor_seconds(), time.perf_counter()]
            starts.append(time.thread_time())

    def measure(trainer: Any, model: Any) -> None:
        step = statistics.median(later - earlier for earlier, later in pairwise(starts))
        core_share = (monitor_seconds() - at_start[0]) / (time.perf_counter() - at_start[1])
        found.update(step=step, monitor=core_share * step, mib=monitor().memory_info().rss / 2**20)
        found["hooks"] = hook_seconds(trainer, batches[0])
        found["notes"] = note_seconds(model._train_dl, batches[0], paths, data.get("use_lhotse", False))

    callback = LambdaCallback(on_train_batch_start=begin_step, on_train_end=measure)
    trainer = build_trainer(max_epochs=EPOCHS, limit_val_batches=0, callbacks=[callback], limit_train_batches=8)
    off = dict.fromkeys(["create_tensorboard_logger", "create_checkpoint_callback"], False)
    exp_manager(trainer, {"explicit_log_dir": "run", "seconds_to_sleep": 0, **off})
    trainer.fit(build("ctc", trainer, train_ds=data, encoder={"n_layers": 4}))
    return found


def measure(corpus: Corpus) -> bool:
    print("| Loader | Step | Hooks | File notes | Monitor | Share of the step | Monitor's memory |")
    print("|---|---|---|---|---|---|---|")
    paths, shares = [row["audio_filepath"] for row in corpus.rows[:BATCH]], []
    for name, layout in (("Plain", corpus.plain), ("Lhotse", corpus.lhotse)):
        logs = io.StringIO()
        try:
            with redirect_stdout(logs):
                found = run_ranks(2, train, layout(UTTERANCES, BATCH), paths)[0]
        except AssertionError:
            print(logs.getvalue())
            raise
        parts = [found[part] for part in ("hooks", "notes", "monitor")]
        shares.append(sum(parts) / found["step"])
        cells = [f"{found['step'] * 1e3:.0f} ms", *(f"{part * 1e6:.0f} µs" for part in parts), f"{shares[-1]:.2%}"]
        print(f"| {name} | {' | '.join(cells)} | {found['mib']:.0f} MiB |", flush=True)
    return max(shares) < MOST_SHARE


def main(_: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        return int(not measure(Corpus(folder, UTTERANCES)))
