"""Files of a model whose vocabulary was changed open on the other side, and its optimizer's state fits there."""

import pytest

from tests.collections.asr.fine_tuning.kit import letter_tokenizer
from tests.collections.asr.tiny_models import build_model, build_trainer
from tests.fork.stock import on_stock
from tests.multirank import run_ranks

pytestmark = pytest.mark.system


def write(folder, options):
    trainer, model = build_trainer(), build_model("hybrid")
    model.change_vocabulary(letter_tokenizer(folder / "tokenizer"), "bpe", **options)
    trainer.strategy.connect(model)
    trainer.save_checkpoint(folder / "model.ckpt")
    model.save_to(str(folder / "model.nemo"))
    return describe(model), [name for name, _ in model.named_parameters()]


def describe(model):
    return model.tokenizer.vocab, {name: weight.sum().item() for name, weight in model.state_dict().items()}


def read(folder):
    from nemo.collections.asr.models import EncDecHybridRNNTCTCBPEModel as Model

    models = Model.restore_from(str(folder / "model.nemo")), Model.load_from_checkpoint(str(folder / "model.ckpt"))
    return [describe(model) for model in models]


def test_both_sides_read_each_other_and_order_parameters_alike(tmp_path):
    orders = []
    for name, writing, reading in ("fork", {}, on_stock()), ("stock", on_stock(), {}):
        ((written, order),) = run_ranks(1, write, tmp_path / name, {}, **writing)
        assert run_ranks(1, read, tmp_path / name, **reading) == [[written, written]]
        orders.append(order)
    assert orders[0] == orders[1], "an optimizer's state is matched to parameters by position"


def test_stock_reads_a_model_that_kept_its_weights(tmp_path):
    ((written, _),) = run_ranks(1, write, tmp_path, {"keep_weights": True})
    assert run_ranks(1, read, tmp_path, **on_stock()) == [[written, written]]
