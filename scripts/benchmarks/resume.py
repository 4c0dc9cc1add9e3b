"""Times how long a job that resumes at 90% of an epoch takes to reach its first batch.

Exits with 1 if that is over 5% of the time that loading the skipped batches takes, or over 2 s at a million lines.
"""

import json
import os
import tarfile
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback

from nemo.utils import logging
from tests.collections.asr.ranks.models import build

UTTERANCES, SECONDS, RATE, SHARDS, BATCH, LINES = 3200, 10, 16000, 16, 32, 1_000_000
MOST_RATIO, MOST_SECONDS = 0.05, 2
QUIET: dict[str, Any] = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)


def write_rows(path: Path, rows: list[dict[str, Any]]) -> str:
    path.write_text("".join(json.dumps({"duration": SECONDS, "text": "one"} | row) + "\n" for row in rows))
    return str(path)


def loaders(folder: Path) -> dict[str, dict[str, Any]]:
    clip = folder / "clip.flac"
    soundfile.write(clip, np.random.default_rng(0).normal(0, 0.02, SECONDS * RATE), RATE)
    members = [{"audio_filepath": f"{n}.flac", "shard_id": n % SHARDS} for n in range(UTTERANCES)]
    for shard in range(SHARDS):
        with tarfile.open(folder / f"audio_{shard}.tar", "w") as tar:
            for member in members[shard::SHARDS]:
                tar.add(clip, str(member["audio_filepath"]))
    common = {"sample_rate": RATE, "batch_size": BATCH, "shuffle": True, "num_workers": 0}
    plain = common | {
        "manifest_filepath": write_rows(folder / "all.json", [{"audio_filepath": str(clip)}] * UTTERANCES)
    }
    tarred = common | {"manifest_filepath": write_rows(folder / "tarred.json", members), "is_tarred": True}
    tarred["tarred_audio_filepaths"] = f"{folder}/audio_{{0..{SHARDS - 1}}}.tar"
    lhotse = {"use_lhotse": True, "shuffle_buffer_size": 100, "force_finite": True}
    return {
        "Plain": plain,
        "Semi-sorted": plain | {"use_semi_sorted_batching": True, "drop_last": False},
        "Tarred": tarred,
        "Lhotse": plain | lhotse,
        "Tarred Lhotse": tarred | lhotse,
    }


def without_steps(model_class: type) -> type:
    return type(model_class.__name__, (model_class,), {"training_step": lambda self, batch, batch_idx: None})


def seconds_to_resume(data: dict[str, Any], batches: int, path: Path, first_job_loads: bool = True) -> float:
    """CPU seconds from the start of training to the first batch, less what a job that skips nothing takes."""

    def fit(steps: int, resume: Path | None) -> float:
        marks: list[float] = []

        def mark(*_: object) -> None:
            marks.append(time.process_time())

        def save(*_: object) -> None:
            if trainer.global_step == batches:
                trainer.save_checkpoint(path)

        clock = LambdaCallback(on_fit_start=mark, on_train_batch_start=mark, on_train_batch_end=save)
        trainer = Trainer(accelerator="cpu", max_steps=steps, limit_val_batches=0, callbacks=[clock], **QUIET)
        model = build("ctc", trainer, without_steps, train_ds=data)
        if steps == batches and not first_job_loads:
            model._train_dl.dataset.__getitems__, model._train_dl.collate_fn = list, torch.tensor
        trainer.fit(model, ckpt_path=resume)
        return marks[1] - marks[0]

    fit(batches, None)
    return max(0, min(fit(batches + 1, path) for _ in range(2)) - min(fit(1, None) for _ in range(2)))


def measure(folder: Path) -> bool:
    met, batches, all_data = True, int(0.9 * UTTERANCES / BATCH), loaders(folder)
    lines = ["| Loader | Loading, CPU s | Resuming, CPU s | Ratio |", "|---|---|---|---|"]
    for name, data in all_data.items():
        loader, start = build("ctc", train_ds=data)._train_dl, time.process_time()
        for _ in islice(loader, batches):
            pass
        loading = time.process_time() - start
        resuming = seconds_to_resume(data, batches, folder / "saved.ckpt")
        lines.append(f"| {name} | {loading:.1f} | {resuming:.2f} | {resuming / loading:.1%} |")
        met &= resuming <= MOST_RATIO * loading
    manifest = write_rows(folder / "million.json", [{"audio_filepath": str(folder / "clip.flac")}] * LINES)
    data = all_data["Plain"] | {"manifest_filepath": manifest}
    resuming = seconds_to_resume(data, int(0.9 * LINES / BATCH), folder / "saved.ckpt", first_job_loads=False)
    print(*lines, f"| Plain, {LINES:,} lines | | {resuming:.2f} | |", sep="\n")
    return met and resuming <= MOST_SECONDS


def main(arguments: list[str]) -> int:
    torch.set_num_threads(1)
    logging.setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # the model's tokenizer is written to the working folder
        return int(not measure(Path(scratch)))
