"""The data preparation script and the recipe, run as commands."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import soundfile

from tests.fork.made_up import ROOT

pytestmark = pytest.mark.system


def prepare(corpus, output):
    command = [sys.executable, ROOT / "examples/asr/prepare_fsdd.py", corpus, output]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(output).parent)


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def corpus(tmp_path):
    folder = tmp_path / 'dïgits "1"/recordings'
    folder.mkdir(parents=True)
    for name in ("0_a_0.wav", "9_b_c_4.WAV", "3_a_5.wav", "7_a_40.wav"):
        soundfile.write(folder / name, np.zeros(4000), 8000)
    (folder / "._0_a_0.wav").write_text("a resource fork")
    return folder


def test_takes_below_five_are_held_out(corpus, tmp_path):
    assert prepare(corpus.parent.name, tmp_path / "out").returncode == 0
    train, test = rows(tmp_path / "out/train.json"), rows(tmp_path / "out/test.json")
    assert sorted(row["text"] for row in train) == ["seven", "three"]
    assert [row["text"] for row in test] == ["zero", "nine"]
    assert test[0] == {"audio_filepath": str(corpus / "0_a_0.wav"), "duration": 0.5, "text": "zero"}
    tokenizer = sentencepiece.SentencePieceProcessor(str(tmp_path / "out/tokenizer/tokenizer.model"))
    ids = tokenizer.encode("nine zero five")
    assert (len(ids), tokenizer.decode(ids)) == (3, "nine zero five")


@pytest.mark.parametrize(
    "name, samples, message",
    [
        ("1_a_1.wav", None, "can't be read"),
        ("1_a_1.wav", np.zeros(0), "has 0 samples"),
        ("1_a_1.wav", np.zeros((80, 2)), "2 channel"),
        ("notes.wav", np.zeros(80), "is not named"),
    ],
)
def test_bad_recording_is_named_and_nothing_is_written(corpus, tmp_path, name, samples, message):
    if samples is None:
        (corpus / name).write_text("not audio")
    else:
        soundfile.write(corpus / name, samples, 8000)
    result = prepare(corpus, tmp_path / "out")
    assert result.returncode == 1
    assert name in result.stderr and message in result.stderr
    assert not (tmp_path / "out").exists()


def test_folder_without_recordings_is_refused(tmp_path):
    assert "has no WAV file of takes 5 and up" in prepare(tmp_path, tmp_path / "out").stderr
    assert "is not a folder" in prepare(tmp_path / "absent", tmp_path / "out").stderr


def run_recipe(*overrides, cwd):
    command = [sys.executable, ROOT / "examples/asr/train_transducer.py", *overrides]
    environment = dict(os.environ, GLOO_SOCKET_IFNAME="lo")
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1500)
    assert result.returncode == 0, result.stdout + result.stderr
    return float(re.search(r"test_wer\W+([\d.]+)", result.stdout)[1])


def data_overrides(folder, train, held_out):
    manifests = {"train": train, "validation": held_out, "test": held_out}
    overrides = [f"model.{split}_ds.manifest_filepath={folder / name}" for split, name in manifests.items()]
    return [f"model.tokenizer.dir={folder / 'tokenizer'}", *overrides]


def test_demo_deadlocks_on_stock_and_its_model_starts_another_run(tmp_path):
    command = [sys.executable, ROOT / "scripts/demo.py", "--output", tmp_path]
    demo = subprocess.run(command, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert re.search(r"(?s)Rank 0 is stuck.*modules/rnnt\.py.*Rank 1 is stuck", demo.stdout)
    rates = [float(rate) / 100 for rate in re.findall(r"validation WER +([\d.]+)%", demo.stdout)]
    assert rates[-1] < 0.2 < rates[0]
    assert any(sung == heard for sung, heard in re.findall(r"sung: (.*?) +heard: (.*)", demo.stdout))

    (folder,), (model,) = tmp_path.iterdir(), tmp_path.rglob("*.nemo")
    overrides = ["trainer.devices=1", "trainer.max_steps=1", f"+init_from_nemo_model={model}"]
    assert run_recipe(*data_overrides(folder, "train.json", "validation.json"), *overrides, cwd=tmp_path) < 0.2


@pytest.mark.skipif("FSDD_DIR" not in os.environ, reason="set FSDD_DIR to the Free Spoken Digit Dataset's folder")
@pytest.mark.parametrize("config", ["small_transducer", "small_tdt"])
def test_recipe_learns_real_digits_on_two_ranks(tmp_path, config):
    assert prepare(Path(os.environ["FSDD_DIR"]).resolve(), tmp_path / "digits").returncode == 0
    overrides = data_overrides(tmp_path / "digits", "train.json", "test.json")
    assert run_recipe(f"--config-name={config}", *overrides, cwd=tmp_path) < 0.1
