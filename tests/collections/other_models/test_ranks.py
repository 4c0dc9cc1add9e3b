# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

from functools import partial

import pytest

from tests.collections.other_models.corpus import data_set, validation_set
from tests.collections.other_models.models import build
from tests.collections.other_models.runs import checksum, run, trainer_for
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
GROUPS = {
    'enhancement': ['masking', 'masking_lhotse'],
    'synthesis': ['fastpitch', 'hifigan', 'encodec', 'magpie'],
    'enhancers': ['predictive', 'score', 'flow', 'bridge'],
    'siblings': ['fastpitch_meta', 'hifigan_manifest', 'codec', 'codec_lhotse', 'magpie_lhotse'],
}


def validate_each(jobs):
    """Every step draws the same numbers, for a codebook's first codes and a generative model's noise."""
    import lightning.pytorch as pl
    import torch

    class Seeds(pl.Callback):
        def on_validation_batch_start(self, *_):
            torch.manual_seed(0)

    return [run(*job, callbacks=[Seeds()]) for job in jobs]


@pytest.mark.parametrize(
    'group, ranks, count',
    [('enhancement', 2, 11), ('synthesis', 2, 8), ('siblings', 2, 5), ('enhancers', 2, 8), ('enhancement', 3, 2)],
)
def test_ranks_log_the_metrics_of_one_process(rows, group, ranks, count):
    jobs = [(kind, None, validation_set(kind, rows[:count], batch_size=3)) for kind in GROUPS[group]]
    alone = run_ranks(1, validate_each, jobs)[0]
    for found in run_ranks(ranks, validate_each, jobs):
        for kind, one, many in zip(GROUPS[group], alone, found, strict=True):
            assert 'val_loss' in one.metrics, one.error
            assert many.metrics == pytest.approx(one.metrics, rel=1e-5), f"the metrics differ for {kind}"
            assert many.metrics['val_utterances'] == count


def sizes_of_all_ranks(data):
    """With a callback whose collective needs batches of one size."""
    import lightning.pytorch as pl

    class Gathers(pl.Callback):
        def on_validation_batch_end(self, trainer, model, outputs, batch, *_):
            shapes.append(tuple(model.all_gather(batch[1]).shape))

    shapes = []
    run('masking', None, data, callbacks=[Gathers()])
    return shapes


def test_steps_have_one_size_on_all_ranks(rows):
    found = run_ranks(2, sizes_of_all_ranks, data_set('masking', rows[:11], batch_size=3))
    assert found == [[(2, 3), (2, 3), (2, 2)]] * 2


def three_batches_and_one(sets):
    import torch

    class Uneven(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(batches[3:] if torch.distributed.get_rank() else batches[:3])

    found = []
    for kind, data in sets:
        trainer = trainer_for(kind, limit_val_batches=0)
        model = build(kind, trainer, train_ds=data)
        batches, before = list(model._train_dl), checksum(model.parameters())
        trainer.fit(model, torch.utils.data.DataLoader(Uneven(), batch_size=None))
        assert checksum(model.parameters()) != before
        found.append((trainer.fit_loop.epoch_loop.batch_progress.total.completed, checksum(model.parameters())))
    return found


@pytest.mark.parametrize(
    'kinds',
    [['masking', 'encodec'], ['predictive', 'score', 'flow', 'bridge', 'fastpitch', 'hifigan', 'codec', 'magpie']],
    ids=['two', 'others'],
)
def test_rank_with_fewer_batches_stays_in_step(rows, kinds):
    first, second = run_ranks(2, three_batches_and_one, [(kind, data_set(kind, rows[:8], True)) for kind in kinds])
    assert first == second
    assert {steps for steps, _ in first} == {3}


def fit_and_resume(jobs, folder):
    """The weights of a whole run, and of runs that resume from each of its checkpoints."""
    from lightning.pytorch.callbacks import ModelCheckpoint

    found = []
    for kind, train, validation in jobs:
        saving = partial(ModelCheckpoint, f'{folder}/{kind}', save_top_k=-1)
        savers = [saving('step{step}', every_n_train_steps=4), saving('end{epoch}', save_on_train_epoch_end=True)]
        fit = partial(run, kind, train, validation, max_epochs=3)
        whole = fit(callbacks=savers, enable_checkpointing=True)
        names = ('stepstep=4', 'endepoch=0')
        resumed = [fit(resume_from=f'{folder}/{kind}/{name}.ckpt') for name in names]
        found.append([(one.error, one.weights) for one in (whole, *resumed)])
    return found


@pytest.mark.parametrize(
    'ranks, kinds',
    [(1, ['masking', 'codec']), (2, ['masking_lhotse', 'fastpitch', 'hifigan', 'codec_lhotse', 'magpie', 'score'])],
    ids=['two', 'others'],
)
def test_resumed_run_ends_with_the_same_weights(rows, tmp_path, ranks, kinds):
    jobs = []
    for kind in kinds:
        is_weighted = kind in ('codec', 'magpie')
        train = data_set(kind, rows[: 6 * ranks], True, **({} if is_weighted else {'shuffle': True}))
        if is_weighted:
            train['dataset' if kind == 'codec' else 'datasets']['weighted_sampling_steps_per_epoch'] = 3
        jobs.append((kind, train, validation_set(kind, rows[:2])))
    for found in run_ranks(ranks, fit_and_resume, jobs, tmp_path):
        for kind, (whole, *resumed) in zip(kinds, found, strict=True):
            assert whole[0] == '' and resumed == [whole] * 2, f"{kind} resumes as another run"
