"""The drop-in test for the models outside speech recognition. DROP_IN_DRAWS=200 runs more draws."""

import os
import random

import pytest

from tests.collections.other_models.corpus import data_set, validation_set, write_rows
from tests.collections.other_models.models import KINDS, build
from tests.collections.other_models.runs import checksum, run
from tests.core.checkpoints.jobs import managed_trainer
from tests.fork.stock import on_stock
from tests.multirank import run_ranks
from tests.multirank.devices import ranks_on
from tests.multirank.simulated_gpu import SIMULATED_GPU

pytestmark = pytest.mark.system
# The first has two optimizers, schedulers that step once an epoch, and a codebook that each rank keeps.
IN_TURN = ['encodec', *(kind for kind in KINDS if kind != 'encodec')]
MANUAL = ('hifigan', 'codec', 'encodec')
# Their validation draws noise in the shape of its batches, from the stream that training uses.
DRAW_IN_VALIDATION = ('score', 'flow', 'bridge')


def draw(seed, folder):
    """The kinds take turns, and each has two ranks in its first."""
    rng, kind = random.Random(seed), IN_TURN[seed % len(IN_TURN)]
    is_first_turn = seed < len(IN_TURN)
    ranks = 2 if is_first_turn else rng.choice([1, 2])
    rows = write_rows(folder, 4 * ranks)
    settings = {
        'precision': rng.choice(['32-true', '32-true', 'bf16-mixed']),
        'accumulate_grad_batches': 1 if kind.startswith(MANUAL) else rng.choice([1, 2]),
        'val_check_interval': rng.choice([1.0, 1]),
        'num_sanity_val_steps': 1 if is_first_turn else rng.choice([0, 1]),
        'use_distributed_sampler': not kind.endswith('lhotse'),
        'strategy': 'ddp_find_unused_parameters_true' if ranks > 1 else 'auto',
        'max_epochs': 2,
    }
    if kind.endswith('lhotse'):
        settings['limit_train_batches'] = 2
    # The order of shuffled Lhotse data is among the results that change.
    is_shuffled = rng.random() < 0.7 and not kind.endswith('lhotse')
    train = data_set(kind, rows, True, shuffle=is_shuffled, num_workers=rng.choice([0, 0, 1]))
    held_out = rows[:1] * 2 * ranks if kind in DRAW_IN_VALIDATION else rows[: 2 * ranks]
    return ranks, kind, train, validation_set(kind, held_out), settings, rng.random() < 0.5


def gradient_monitor():
    """A callback with collectives in a training hook and in a validation hook."""
    import torch
    from lightning.pytorch import Callback

    class GradientMonitor(Callback):
        def on_before_optimizer_step(self, trainer, model, optimizer):
            norms = [weight.grad.float().norm() for weight in model.parameters() if weight.grad is not None]
            model.log('gradient_norm', torch.stack(norms).norm(), sync_dist=True)

        def on_validation_batch_end(self, trainer, model, *_):
            trainer.strategy.barrier()

    return GradientMonitor()


def with_own_dataset(base):
    """A subclass that scales the first signal of each item, through an override of its dataset's class."""
    import torch
    from torch.utils._pytree import tree_leaves

    def get_item(self, index):
        item = super(type(self), self).__getitem__(index)
        next(one for one in tree_leaves(item) if isinstance(one, torch.Tensor) and one.is_floating_point()).mul_(0.5)
        return item

    class Own(base):
        def setup(self, stage=None):
            dataset = self._train_dl.dataset
            dataset.__class__ = type('Quieter', (type(dataset),), {'__getitem__': get_item})

    return Own


def fit(kind, train, validation, settings, has_user_code):
    """Which NeMo ran it, the steps taken, the learning rates, and a checksum of the weights and buffers."""
    import lightning.pytorch as pl

    import nemo

    pl.seed_everything(0)
    callbacks = [gradient_monitor()] if has_user_code else []
    trainer = managed_trainer('run', saving={'monitor': 'val_loss', 'save_top_k': 1}, callbacks=callbacks, **settings)
    model = build(kind, trainer, with_own_dataset if has_user_code else None, train_ds=train, validation_ds=validation)
    if kind == 'magpie_lhotse':
        # Stock's Lhotse loader replaces the user's seed, which is among the results that change.
        model.load_state_dict(build(kind).state_dict())
        pl.seed_everything(0)
    trainer.fit(model)
    rates = [optimizer.param_groups[0]['lr'] for optimizer in trainer.optimizers]
    return nemo.__file__, trainer.global_step, rates, checksum(model.state_dict().values())


@pytest.mark.parametrize('seed', range(int(os.environ.get('DROP_IN_DRAWS', len(IN_TURN)))))
def test_fork_ends_with_stocks_weights(tmp_path, seed):
    ranks, *job = draw(seed, tmp_path)
    print(ranks, job)
    with ranks_on(SIMULATED_GPU):
        stock = run_ranks(ranks, fit, *job, **on_stock())[0]
        fork = run_ranks(ranks, fit, *job)[0]
    assert fork[0] != stock[0]
    assert fork[1] > 0
    assert fork[1:] == stock[1:]


def metrics_of(jobs):
    return [run(*job).metrics for job in jobs]


def test_one_process_logs_stocks_validation_figures(tmp_path):
    rows = write_rows(tmp_path, 5)
    jobs = [
        (kind, None, validation_set(kind, rows)) for kind in ('masking', 'fastpitch', 'hifigan', 'codec', 'magpie')
    ]
    for stock, fork in zip(
        run_ranks(1, metrics_of, jobs, **on_stock())[0], run_ranks(1, metrics_of, jobs)[0], strict=True
    ):
        assert 'val_loss' in stock
        assert fork == stock | {'val_utterances': 5}
