# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os

import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.runs import run_trainer, trained_on, utterances
from tests.collections.asr.tiny_models import build_trainer
from tests.multirank import run_ranks
from tests.multirank.collectives import recorded_collectives

pytestmark = pytest.mark.integration
_NO_DROPOUT = dict.fromkeys(['dropout', 'dropout_pre_encoder', 'dropout_emb', 'dropout_att'], 0.0)


def fit(world_size, corpus, data, kind='ctc', **trainer):
    runs = run_ranks(world_size, run_trainer, kind, 'fit', trainer, train_ds=data, validation_ds=corpus.plain(4))
    assert len({(run.weights, run.steps, tuple(run.validated_at)) for run in runs}) == 1, 'the ranks differ'
    return runs


@pytest.mark.parametrize('kind', ['ctc', 'hybrid', 'label'])
def test_uneven_shards_train_to_the_end_and_validate(corpus, kind):
    runs = fit(2, corpus, corpus.tarred([2, 14]), kind, max_epochs=2, log_every_n_steps=1)
    assert runs[0].validated_at == [4, 8]
    assert all(sorted(set(trained_on(runs, epoch))) == corpus.ids(16) for epoch in (0, 1))


def test_rank_whose_shard_is_filtered_out_borrows_a_batch(corpus):
    runs = fit(2, corpus, corpus.tarred([8, 4], too_long=[1]))
    assert runs[0].validated_at == [2]
    assert sorted(set(trained_on(runs, 0))) == corpus.ids(8)


def test_workers_last_batches_are_trained_on_and_end_the_accumulation(corpus):
    [run] = fit(1, corpus, corpus.tarred([5, 5, 5], num_workers=3), accumulate_grad_batches=4)
    assert sorted(trained_on([run], 0)) == corpus.ids(15), 'utterances were lost'
    assert run.validated_at == [2]


def test_accumulation_with_workers_on_uneven_ranks(corpus):
    runs = fit(2, corpus, corpus.tarred([9, 5, 3, 2], num_workers=2), accumulate_grad_batches=3)
    assert runs[0].validated_at == [2]
    assert sorted(set(trained_on(runs, 0))) == corpus.ids(19)


@pytest.mark.parametrize(
    ('settings', 'expected'),
    [
        ({'limit_train_batches': 9}, [5, 10]),
        ({'limit_train_batches': 9, 'val_check_interval': 9}, [5, 10]),
        ({'limit_train_batches': 9, 'val_check_interval': 3}, [3, 5, 8, 10]),
        ({'val_check_interval': 9}, [5, 10]),
    ],
    ids=['limit', 'limit-and-interval', 'short-interval', 'interval'],
)
def test_short_epoch_is_validated(corpus, settings, expected):
    assert fit(1, corpus, corpus.lhotse(20), max_epochs=2, **settings)[0].validated_at == expected, 'not validated'


@pytest.mark.parametrize(
    ('settings', 'expected'),
    [
        ({'limit_train_batches': 2}, [2, 4]),
        ({'limit_train_batches': 0.5}, [1, 2]),
        ({'val_check_interval': 3, 'check_val_every_n_epoch': None}, [3, 6, 9]),
    ],
    ids=['number', 'fraction', 'across-epochs'],
)
def test_users_limits_and_intervals_hold(corpus, settings, expected):
    assert fit(2, corpus, corpus.tarred([20, 4]), max_epochs=2, **settings)[0].validated_at == expected


def test_run_of_whole_planned_epochs_ends_with_a_validation(corpus):
    [run] = fit(1, corpus, corpus.tarred([5, 5, 5], num_workers=3), max_steps=4)
    assert run.validated_at == [4]


def fit_then_resume(train, validation, under_exp_manager):
    from lightning.pytorch.callbacks import ModelCheckpoint

    from nemo.utils.exp_manager import configure_no_restart_validation_training_loop

    os.environ['TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD'] = '1'
    for path in (None, 'saved/epoch=0.ckpt'):
        saver = ModelCheckpoint('saved', '{epoch}', save_top_k=-1, save_on_train_epoch_end=False)
        trainer = build_trainer(callbacks=[saver], enable_checkpointing=True, max_epochs=2, limit_train_batches=9)
        if under_exp_manager:
            configure_no_restart_validation_training_loop(trainer)
        trainer.fit(build('ctc', trainer, train_ds=train, validation_ds=validation), ckpt_path=path)
    return trainer.global_step


@pytest.mark.parametrize('under_exp_manager', [False, True])
def test_short_epoch_is_not_repeated_on_resuming(corpus, under_exp_manager):
    assert run_ranks(2, fit_then_resume, corpus.lhotse(16), corpus.plain(4), under_exp_manager) == [4, 4]


def test_replicated_shards_still_make_one_pass_between_the_ranks(corpus):
    assert fit(2, corpus, corpus.tarred([8, 8], tarred_shard_strategy='replicate'))[0].validated_at == [2]


def test_run_without_any_batch_stops(corpus, capsys):
    runs = fit(2, corpus, corpus.lhotse(8, max_duration=0.01), max_steps=5, max_epochs=-1)
    assert runs[0].steps == 0
    assert 'No rank has a training batch' in capsys.readouterr().out


def fit_on_own_loader(data_by_rank, validation):
    def arguments(model):
        loaders = build('ctc', train_ds=data_by_rank[int(os.environ['RANK'])], validation_ds=validation)
        return {'train_dataloaders': loaders.train_dataloader(), 'val_dataloaders': loaders.val_dataloader()}

    settings = {'use_distributed_sampler': False, 'val_check_interval': 0.5, 'max_epochs': 2}
    return run_trainer('ctc', 'fit', settings, arguments=arguments)


def test_loaders_passed_to_fit_may_differ_in_length(corpus):
    runs = run_ranks(2, fit_on_own_loader, [corpus.plain(4), corpus.plain(corpus.rows[4:20])], corpus.plain(4))
    assert runs[0].validated_at == runs[1].validated_at == [2, 4, 6, 8]
    assert sorted(set(trained_on(runs, 1))) == corpus.ids(20)


def gradients_and_statistics(data):
    """For each step: the utterances fed, the gradient, and how many batches BatchNorm has counted."""
    import torch
    from lightning.pytorch import Callback

    steps = []

    class Record(Callback):
        def on_train_batch_start(self, trainer, model, batch, batch_idx):
            steps.append({'fed': utterances(batch)})

        def on_before_optimizer_step(self, trainer, model, optimizer):
            steps[-1]['gradient'] = torch.cat([weight.grad.flatten() for weight in model.parameters()]).cpu().numpy()

        def on_train_epoch_end(self, trainer, model):
            norm = model.encoder.layers[0].conv.batch_norm
            steps[-1]['statistics'] = int(norm.num_batches_tracked), norm.running_mean.tolist()

    config = {'train_ds': data, 'optim': {'lr': 0.0}, 'encoder': _NO_DROPOUT}
    run_trainer('ctc', 'fit', {'limit_val_batches': 0}, [Record()], **config)
    return steps


def test_dry_rank_adds_no_gradient_and_no_statistics(corpus):
    [alone] = run_ranks(1, gradients_and_statistics, corpus.tarred([4, 12]))
    [first_batch] = run_ranks(1, gradients_and_statistics, corpus.tarred([4]))
    dry, _ = run_ranks(2, gradients_and_statistics, corpus.tarred([4, 12]))
    one, two, three, four = (step['gradient'] for step in alone)
    for step, total in zip(dry, [one + two, three, four], strict=True):
        assert step['gradient'] == pytest.approx(total / 2, abs=1e-4)
    assert dry[-1]['statistics'] == first_batch[-1]['statistics']


def test_statistics_are_learnt_even_if_rank_zero_has_no_data(corpus):
    data = corpus.tarred([4, 8], too_long=[0])
    [alone] = run_ranks(1, gradients_and_statistics, data)
    assert run_ranks(2, gradients_and_statistics, data)[0][-1]['statistics'] == alone[-1]['statistics']


def test_idle_step_withholds_its_batch_from_sync_batch_norm():
    """Without a process group SyncBatchNorm runs on a CPU, though only on its own rank's batch."""
    import torch

    from nemo.core.loops.train.uneven_ranks import contributing_nothing

    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.SyncBatchNorm(2), torch.nn.Linear(2, 1))
    with contributing_nothing(model):
        model(torch.full((3, 2), torch.inf)).sum().backward()
    assert all(weight.grad.count_nonzero() == 0 for weight in model.parameters())
    assert model[1].running_mean.count_nonzero() == 0
    model(torch.rand(3, 2)).square().sum().backward()
    assert model[1].running_mean.count_nonzero() == model[2].weight.grad.count_nonzero() == 2


def without_trainer_parts(base):
    return type('Plain', (base,), {'_trainer_parts': ()})


def extra_collectives(data):
    counts = []
    for subclass in (None, None, without_trainer_parts):  # the first run also starts the process group
        with recorded_collectives() as collectives:
            run_trainer(
                'ctc', 'fit', {'limit_val_batches': 0, 'limit_train_batches': 3}, train_ds=data, subclass=subclass
            )
        counts.append(len(collectives))
    return counts[1] - counts[2]


def test_loader_that_repeats_costs_no_collective(corpus):
    assert run_ranks(2, extra_collectives, corpus.tarred([4, 4], use_lhotse=True)) == [0, 0]
