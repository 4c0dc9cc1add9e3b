"""On clean data that the ranks divide evenly, the fork trains exactly as stock does."""

import pytest

from tests.collections.asr.ranks.layouts import Corpus
from tests.collections.asr.ranks.runs import run_trainer
from tests.fork.stock import on_stock
from tests.multirank import run_ranks

pytestmark = pytest.mark.system


def fit_each(layouts):
    """With dropout, dither, shuffling and validations between the epochs: all that draws random numbers."""
    import lightning.pytorch as pl

    import nemo

    results = {}
    for name, (train, validation) in layouts.items():
        pl.seed_everything(0)
        config = {'train_ds': train, 'validation_ds': validation, 'preprocessor': {'dither': 1e-5}}
        run = run_trainer('ctc', 'fit', {'max_epochs': 3, 'num_sanity_val_steps': 1}, **config)
        results[name] = run.steps, run.validated_at, run.weights
    return nemo.__file__, results


@pytest.mark.parametrize('world_size', [1, 2])
def test_ctc_weights_are_bit_identical(tmp_path, world_size):
    corpus = Corpus(tmp_path)
    layouts = {
        'plain': (corpus.plain(32, shuffle=True), corpus.plain(8)),
        'tarred': (corpus.tarred([16, 16]), corpus.tarred([4, 4])),
        'lhotse': (corpus.lhotse(32, shuffle=True, shard_seed=7), corpus.lhotse(8)),
    }
    fork, stock = (run_ranks(world_size, fit_each, layouts, **side)[0] for side in ({}, on_stock()))
    assert fork[0] != stock[0]
    assert fork[1] == stock[1]
    assert {steps for steps, *_ in fork[1].values()} == {24 // world_size}
