"""Files written by the fork open on stock, its runs resume there, and the other way round."""

import os
import sys
from functools import partial

import pytest
import torch

from tests.collections.asr.loops.train.interruptions import leg
from tests.collections.asr.ranks.layouts import Corpus
from tests.collections.asr.tiny_models import build_model, build_trainer
from tests.core.checkpoints.jobs import files, hooks, run_job, step_in_nemo
from tests.fork.stock import on_stock
from tests.multirank import run_ranks

pytestmark = pytest.mark.system


def describe(model):
    import nemo

    audio = torch.randn(1, 8000, generator=torch.Generator().manual_seed(0))
    (hypothesis,) = model.transcribe([audio[0].numpy()], verbose=False)
    return nemo.__file__, (hypothesis.text, model.loss._loss.blank, list(model.decoding.durations))


def save(folder, **config):
    trainer = build_trainer()
    model = build_model("tdt", trainer, **config)
    trainer.strategy.connect(model)
    trainer.save_checkpoint(folder / "model.ckpt")
    model.save_to(str(folder / "model.nemo"))
    return describe(model)


def restore(folder):
    from nemo.collections.asr.models import EncDecRNNTBPEModel

    model = EncDecRNNTBPEModel.restore_from(str(folder / "model.nemo"))
    checkpoint = torch.load(folder / "model.ckpt", weights_only=False)
    rebuilt = build_model("tdt", loss=checkpoint["hyper_parameters"]["cfg"]["loss"])
    rebuilt.load_state_dict(checkpoint["state_dict"])
    assert describe(rebuilt) == describe(model)
    return describe(model)


@pytest.mark.parametrize("writer", ["fork", "stock"])
def test_model_opens_on_the_other_side(tmp_path, writer):
    fork, stock = {}, on_stock()
    writing, reading = (fork | {"loss": {"loss_name": "lattice"}}, stock) if writer == "fork" else (stock, fork)
    ((written_by, written),) = run_ranks(1, save, tmp_path, **writing)
    ((read_by, read),) = run_ranks(1, restore, tmp_path, **reading)
    assert written_by != read_by
    assert written == read


def train(folder, ema=False, **settings):
    """The steps at which the job starts and ends, and the files that it leaves."""
    # Stock can't read an EMA file, its own included, without this.
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = str(int(ema and "stock-" in sys.modules["nemo"].__file__))
    manager = {"ema": {"enable": ema, "decay": 0}, "max_time_per_run": settings.pop("max_time_per_run", None)}
    saving = {"save_top_k": 1, "always_save_nemo": True, "save_best_model": True}
    job = run_job(folder, {2: 2, 4: 1}, batches=4, val_check_interval=2, saving=saving, manager=manager, **settings)
    return job.first_step, job.last_step, files(folder)


def train_until_the_time_limit(folder):
    def expire(trainer):
        if trainer.global_step == 4:
            trainer.callbacks[-1]._duration = 0

    return train(folder, max_time_per_run="01:00:00:00", callbacks=[hooks(on_train_batch_start=expire)])


STOPS = {
    "max_epochs": (partial(train, max_epochs=1), 4, {"max_epochs": 2}),
    "max_steps": (partial(train, max_steps=5), 5, {"max_steps": 8}),
    "time limit": (train_until_the_time_limit, 5, {"max_epochs": 2}),
    "EMA": (partial(train, max_epochs=1, ema=True), 4, {"max_epochs": 2, "ema": True}),
}


@pytest.mark.parametrize("stop", STOPS)
@pytest.mark.parametrize("writer", ["fork", "stock"])
def test_stopped_run_resumes_on_the_other_side(tmp_path, writer, stop):
    writing, reading = ({}, on_stock()) if writer == "fork" else (on_stock(), {})
    first_job, step, settings = STOPS[stop]
    if writer == "fork":  # stock takes one step too many after an epoch's end, from its own files too
        settings = settings | {"max_steps": 8}
    run_ranks(1, first_job, tmp_path, **writing)
    ((first_step, last_step, names),) = run_ranks(1, train, tmp_path, **settings, **reading)
    assert (first_step, last_step) == (step, 8)
    assert step_in_nemo(tmp_path / "checkpoints/default.nemo") == 4
    best, last, archive = (name for name in names if "EMA" not in name)
    assert (best, archive) == ("default--score=1.0000-epoch=0.ckpt", "default.nemo")
    assert last.endswith("-last.ckpt")


@pytest.mark.parametrize("writer", ["fork", "stock"])
def test_asr_run_resumes_in_mid_epoch_on_the_other_side(tmp_path, writer):
    writing, reading = ({}, on_stock()) if writer == "fork" else (on_stock(), {})
    data = Corpus(tmp_path, 8).plain(8, 2, shuffle=True)
    [first] = run_ranks(1, leg, tmp_path, data, saves=[("batch", 2)], stop=True, **writing)
    [second] = run_ranks(
        1, leg, tmp_path, data, first.saves[0][0], trainer={"max_epochs": -1, "max_steps": 4}, **reading
    )
    assert (len(second.batches), second.steps) == (2, 4)
    assert any("no record" in warning for warning in second.warnings) == (writer == "stock")
