"""A host sync stalls a GPU's queue, and a collective makes ranks wait for the slowest."""

import pytest

from tests.collections.asr.ranks.layouts import Corpus
from tests.collections.asr.ranks.runs import run_trainer
from tests.fork.stock import on_stock
from tests.multirank import run_ranks
from tests.multirank.devices import ranks_on
from tests.multirank.simulated_gpu import SIMULATED_GPU, costs

pytestmark = pytest.mark.system
# The model, its data and other settings, and the host syncs and collectives that the fork adds to a step.
CASES = {
    'plain': ('ctc', lambda corpus: corpus.plain(16, 2), {}, (0, 0)),
    'tarred': ('ctc', lambda corpus: corpus.tarred([8, 8], 2), {}, (2, 1)),
    'Lhotse': ('ctc', lambda corpus: corpus.lhotse(16, 2), {}, (2, 1)),
    'tarred Lhotse': ('ctc', lambda corpus: corpus.tarred([8, 8], 2, use_lhotse=True), {}, (0, 0)),
    'SyncBatchNorm': ('ctc', lambda corpus: corpus.plain(16, 2), {'sync_batchnorm': True}, (0, 0)),
    # The input checks wait once more for each batch, and once less for each of its two sub-batches.
    'fused RNNT': ('rnnt', lambda corpus: corpus.plain(32, 4), {}, (-1, 0)),
    'fused TDT': ('tdt', lambda corpus: corpus.plain(32, 4), {}, (-1, 0)),
}


def cost_of_a_step(kind, data, settings):
    """From the start of the third step to that of the fourth. DDP does more in the first two."""
    from lightning.pytorch.callbacks import LambdaCallback

    marks = []
    meter = LambdaCallback(on_train_batch_start=lambda *_: marks.append(costs.copy()))
    run_trainer(
        kind,
        'fit',
        {'limit_val_batches': 0, 'max_steps': 4, 'limit_train_batches': 8} | settings,
        [meter],
        train_ds=data,
    )
    return marks[3] - marks[2]


def cost_of_each(cases):
    return {name: cost_of_a_step(*case) for name, case in cases.items()}


def test_step_costs_what_it_does_on_stock_but_for_agreeing_on_the_end(tmp_path):
    corpus = Corpus(tmp_path)
    cases = {name: (kind, layout(corpus), settings) for name, (kind, layout, settings, _) in CASES.items()}
    with ranks_on(SIMULATED_GPU):
        fork, stock = (run_ranks(2, cost_of_each, cases, **side)[0] for side in ({}, on_stock()))
    added = {}
    for name in CASES:
        ours, theirs = fork[name], stock[name]
        print(f'{name}\n  stock: {theirs}\n  fork: {ours}')
        assert theirs.syncs and theirs.collectives
        added[name] = ours.syncs.total() - theirs.syncs.total(), ours.collectives.total() - theirs.collectives.total()
    assert added == {name: case[-1] for name, case in CASES.items()}
