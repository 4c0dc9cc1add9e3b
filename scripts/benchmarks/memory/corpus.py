"""Manifests whose lines are as long as those of 12 s utterances, over audio small enough to read millions of."""

import io
import os
import random
import string
import tarfile
from collections.abc import Callable, Iterable
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import soundfile

SAMPLE_RATE, SECONDS, BATCH_SIZE, SHARD_ROWS = 1000, 0.6, 32, 1250
WORKERS, READERS = 2, 64  # a worker reads what it would on 8 ranks with 8 workers each
LAYOUTS = ("plain", "plain, spawn", "semi-sorted", "tarred", "bucketed", "Lhotse")
Config = dict[str, Any]


class Corpus:
    """Writes each layout's files the first time that they are asked for."""

    def __init__(self, folder: Path, lines: int) -> None:
        self.folder, self.lines, self._shards = folder, lines, lines // SHARD_ROWS
        folder.mkdir()
        self._texts = _texts()
        with io.BytesIO() as file:
            samples = np.random.default_rng(0).normal(0, 0.1, round(SECONDS * SAMPLE_RATE))
            soundfile.write(file, samples, SAMPLE_RATE, format="WAV")
            self._audio = file.getvalue()

    def config(self, layout: str) -> Config:
        """A train_ds section."""
        common = {"sample_rate": SAMPLE_RATE, "batch_size": BATCH_SIZE, "num_workers": WORKERS, "max_duration": 20}
        if layout == "Lhotse":
            return common | self._lhotse()
        if layout == "tarred":
            return common | self._tarred(range(self._shards))
        if layout == "bucketed":
            buckets = [self._tarred(range(self._shards // 2)), self._tarred(range(self._shards // 2, self._shards))]
            paths = {key: [[one[key]] for one in buckets] for key in ("manifest_filepath", "tarred_audio_filepaths")}
            return common | buckets[0] | paths | {"bucketing_strategy": "fixed_order"}
        return common | self._plain() | {"use_semi_sorted_batching": layout == "semi-sorted"}

    def _plain(self) -> Config:
        """Each row has a path of its own, through links to one folder."""
        if not (audio := self.folder / "utterance.wav").exists():
            audio.write_bytes(self._audio)
            for number in range(1000):
                (self.folder / f"part{number:03}").symlink_to(".")

        def place(row: int) -> str:
            parts = f"part{row // 10**6:03}/part{row // 1000 % 1000:03}/part{row % 1000:03}"
            return f'"{self.folder}/{parts}/{audio.name}"'

        return {"manifest_filepath": self._manifest("plain", range(self.lines), place), "shuffle": True}

    def _tarred(self, shards: range) -> Config:
        """Only the shards that the workers will reach hold audio: the first of each rank's, in each bucket."""
        for shard in shards:
            if not (path := self.folder / f"audio_{shard}.tar").exists():
                is_read = shard % (self._shards // 4) < (self._shards // READERS + 2) * WORKERS
                self._write_tar(path, range(shard * SHARD_ROWS, (shard + is_read) * SHARD_ROWS))
        rows = range(shards.start * SHARD_ROWS, shards.stop * SHARD_ROWS)
        manifest = self._manifest(
            f"tarred{rows.start}-{rows.stop}", rows, lambda row: f'"{_member(row)}", "shard_id": {row // SHARD_ROWS}'
        )
        tars = f"{self.folder}/audio_{{{shards[0]}..{shards[-1]}}}.tar"
        return {"manifest_filepath": manifest, "tarred_audio_filepaths": tars, "is_tarred": True, "shuffle": False}

    def _lhotse(self) -> Config:
        """Lhotse draws any shard, and matches names within it, so all are links to one."""
        if not (first := self.folder / "audio_same_0.tar").exists():
            self._write_tar(first, range(SHARD_ROWS))
            for shard in range(1, self._shards):
                os.link(first, self.folder / f"audio_same_{shard}.tar")
        manifest = self._manifest(
            "lhotse", range(self.lines), lambda row: f'"{_member(row % SHARD_ROWS)}", "shard_id": {row // SHARD_ROWS}'
        )
        tars = f"{self.folder}/audio_same_{{0..{self._shards - 1}}}.tar"
        options = {"use_lhotse": True, "is_tarred": True, "shuffle": True, "shuffle_buffer_size": 100}
        return {"manifest_filepath": manifest, "tarred_audio_filepaths": tars, **options}

    def _manifest(self, name: str, rows: range, place: Callable[[int], str]) -> str:
        if not (path := self.folder / f"{name}.json").exists():
            with path.open("w") as file:
                file.writelines(
                    f'{{"audio_filepath": {place(row)}, "duration": {SECONDS - row % 97 / 10**4:.4f}, '
                    f'"text": "{text}"}}\n'
                    for row, text in zip(rows, cycle(self._texts), strict=False)
                )
        return str(path)

    def _write_tar(self, path: Path, rows: Iterable[int]) -> None:
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
            for row in rows:
                member = tarfile.TarInfo(_member(row))
                member.size = len(self._audio)
                tar.addfile(member, io.BytesIO(self._audio))


def manifest_bytes(config: Config) -> int:
    """On disk."""
    return sum(map(os.path.getsize, np.ravel(config["manifest_filepath"])))


def write_tokenizer(folder: Path) -> Config:
    """1,024 BPE pieces. Returns a model's tokenizer section."""
    folder.mkdir()
    with (folder / "tokenizer.model").open("wb") as model:
        options: Config = {"model_type": "bpe", "vocab_size": 1024, "bos_id": -1, "eos_id": -1, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(_texts()), model_writer=model, **options)
    (folder / "vocab.txt").touch()
    return {"dir": str(folder), "type": "bpe"}


def _member(row: int) -> str:
    return f"_corpus_train_speaker{row % 997:03}_utterance{row:08}.wav"


def _texts() -> list[str]:
    """Made-up words at Zipf's frequencies."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))) for _ in range(2000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return [" ".join(rng.choices(words, weights, k=28)) for _ in range(10_007)]
