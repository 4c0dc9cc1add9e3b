"""Files written by the fork open on stock, and the other way round."""

import pytest
import torch

from tests.collections.asr.tiny_models import build_model, build_trainer
from tests.fork.stock import on_stock
from tests.multirank import run_ranks

pytestmark = pytest.mark.system


def describe(model):
    import nemo

    audio = torch.randn(1, 4000, generator=torch.Generator().manual_seed(0))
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
