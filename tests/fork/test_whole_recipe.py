"""The example recipe from end to end, as commands. `make test-versions` runs this on the oldest and newest stack."""

import json
import os
import subprocess
import sys

import pytest

from demo import ENVIRONMENT, RECIPE
from tests.collections.asr import tone_corpus

pytestmark = pytest.mark.system

USE = """
import json, sys
from nemo.collections.asr.models import ASRModel
model = ASRModel.restore_from(sys.argv[1], map_location="cpu")
heard = [hypothesis.text for hypothesis in model.transcribe(sys.argv[2:], num_workers=0, verbose=False)]
json.dump({"heard": heard, "exported": model.export("model.onnx")[0]}, open("used.json", "w"))
"""


def python(folder, *arguments):
    command = [sys.executable, *map(str, arguments)]
    run = subprocess.run(command, cwd=folder, env=os.environ | ENVIRONMENT, capture_output=True, timeout=1200)
    assert run.returncode == 0, run.stderr.decode()[-4000:]
    return run.stdout.decode()


def train(folder, epochs):
    return python(
        folder,
        RECIPE,
        "model.tokenizer.dir=tokenizer",
        "model.train_ds.manifest_filepath=train.json",
        "model.train_ds.num_workers=1",  # started as this Python does by default
        "model.validation_ds.manifest_filepath=validation.json",
        f"trainer.max_epochs={epochs}",
        "trainer.max_steps=240",  # the same in both jobs, because a checkpoint keeps its schedule's length
        "exp_manager.exp_dir=run",
        "exp_manager.checkpoint_callback_params.save_top_k=-1",
        "+exp_manager.resume_if_exists=true",
        "+exp_manager.resume_ignore_no_checkpoint=true",
    )


def test_recipe_trains_on_two_ranks_resumes_transcribes_and_exports(tmp_path):
    import onnx

    tone_corpus.write_tokenizer(tmp_path / "tokenizer")
    texts = tone_corpus.random_texts(52, seed=2)
    tone_corpus.write_manifest(tmp_path / "train.json", tone_corpus.random_texts(640, seed=1), seed=1)
    tone_corpus.write_manifest(tmp_path / "validation.json", texts, seed=2)

    train(tmp_path, 2)
    first = {path.name for path in tmp_path.glob("run/**/*epoch=[01].ckpt")}
    train(tmp_path, 12)
    epochs = sorted(path.name.rpartition("=")[2] for path in tmp_path.glob("run/**/*[0-9].ckpt"))
    assert len(first) == 2 and epochs == sorted(f"{epoch}.ckpt" for epoch in range(12)), "each epoch runs once"

    (model,) = tmp_path.glob("run/**/*.nemo")
    python(tmp_path, "-c", USE, model, *(f"validation/{index}.wav" for index in range(len(texts))))
    used = json.loads((tmp_path / "used.json").read_text())
    assert sum(heard == text for heard, text in zip(used["heard"], texts, strict=True)) > len(texts) / 2
    assert used["exported"] == ["encoder-model.onnx", "decoder_joint-model.onnx"]
    for name in used["exported"]:
        onnx.checker.check_model(str(tmp_path / name))
