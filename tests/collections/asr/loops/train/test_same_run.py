# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Random streams, accumulation and plain manifests across a resume."""

import json
from collections import Counter

import pytest

from tests.collections.asr.loops.train.interruptions import (
    RANDOM,
    assert_finishes_the_epoch,
    assert_same_run,
    leg,
    whole_and_resumed,
    without_entry,
)
from tests.collections.asr.ranks.models import build
from tests.collections.asr.tiny_models import build_trainer
from tests.core.checkpoints.jobs import Stopped, hooks
from tests.multirank import run_ranks
from tests.multirank.devices import ranks_on
from tests.multirank.simulated_gpu import SIMULATED_GPU

pytestmark = pytest.mark.integration

ENTRY = 'epoch_loop.rank_states'


def entry_of(path):
    from nemo.core.checkpoints.safe_load import read_data_or_empty

    return read_data_or_empty(path)['loops']['fit_loop'][ENTRY]


@pytest.mark.parametrize('ranks', [1, 2])
def test_plain_loader_resumes_with_the_same_batches_and_weights(corpus, tmp_path, ranks):
    train, trainer = corpus.plain(16, 2, shuffle=True, num_workers=ranks - 1), {'max_epochs': 2}
    assert_same_run(run_ranks(ranks, whole_and_resumed, tmp_path, train, [0.2, 0.5], trainer=trainer))


def from_every_save(folder, train, **settings):
    whole = leg(f'{folder}/whole', train, saves='any', **settings)
    return whole, [(before, leg(folder, train, path, **settings), path) for path, before in whole.saves[:-3]]


def test_any_save_inside_an_accumulation(corpus, tmp_path):
    """With validations inside it, an augmentor in the rank's own process, and masks from a module's own generator."""
    train = corpus.plain(10, 2, shuffle=True, augmentor={'gain': {'prob': 0.5}})
    trainer = {'max_epochs': 2, 'limit_train_batches': 4, 'accumulate_grad_batches': 4, 'val_check_interval': 2}
    settings = {'trainer': trainer, 'validation_ds': corpus.plain(2), 'masks': {'use_vectorized_spec_augment': False}}
    assert_same_run(run_ranks(1, from_every_save, tmp_path, train, **settings))


def stopped_in_validation(folder, train, validation):
    def save(trainer):
        if trainer.global_step == 2 and trainer.fit_loop.epoch_loop.val_loop.batch_progress.current.completed == 1:
            trainer.save_checkpoint(f'{folder}/in.ckpt')

    def as_exp_manager_does(trainer):
        trainer.fit_loop.epoch_loop.validates_again = False

    settings = {'trainer': {'val_check_interval': 2}, 'validation_ds': validation}
    whole = leg(folder, train, callbacks=[hooks(on_validation_batch_start=save)], **settings)
    return whole, leg(
        folder, train, f'{folder}/in.ckpt', callbacks=[hooks(on_fit_start=as_exp_manager_does)], **settings
    )


def test_interrupted_validation_runs_again(corpus, tmp_path):
    [(whole, resumed)] = run_ranks(1, stopped_in_validation, tmp_path, corpus.plain(8, 2), corpus.plain(4, 2))
    assert resumed.validated_at == whole.validated_at == [2, 4]
    assert resumed.weights == whole.weights


def saved_after_an_error(folder, train):
    from lightning.pytorch.callbacks import OnExceptionCheckpoint

    def fail(trainer):
        if trainer.global_step == 2:
            raise Stopped

    whole = leg(folder, train, seed=1)
    callbacks = [hooks(on_before_backward=fail), OnExceptionCheckpoint(folder, 'error')]
    leg(folder, train, seed=1, callbacks=callbacks, trainer={'enable_checkpointing': True})
    return whole, leg(folder, train, f'{folder}/error.ckpt')


def test_step_that_raised_is_taken_again(corpus, tmp_path):
    [(whole, resumed)] = run_ranks(1, saved_after_an_error, tmp_path, corpus.plain(8, 2, shuffle=True))
    assert resumed.batches == whole.batches[2:]


def saved_by_rank_zero_alone(folder, train):
    import torch

    from nemo.core.loops.rank_states import RankStates

    def save(trainer):
        if trainer.global_step == 2 and trainer.is_global_zero:
            torch.save(trainer._checkpoint_connector.dump_checkpoint(), f'{folder}/alone.ckpt')

    RankStates.seconds_to_wait = 0.2
    whole = leg(folder, train, callbacks=[hooks(on_train_batch_end=save)])
    return whole, leg(folder, train, f'{folder}/alone.ckpt')


def test_save_by_one_rank_neither_hangs_nor_loses_data(corpus, tmp_path):
    results = run_ranks(2, saved_by_rank_zero_alone, tmp_path, corpus.plain(16, 2, shuffle=True))
    assert any("Ranks [1] didn't save" in warning for warning in results[0][0].warnings)
    for whole, resumed in results:
        assert resumed.batches == whole.batches[2:]


def saved_after_fit(folder, train):
    trainer = build_trainer()
    trainer.fit(build('ctc', trainer, train_ds=train, **RANDOM))
    trainer.save_checkpoint(f'{folder}/after.ckpt')
    return entry_of(f'{folder}/after.ckpt'), leg(folder, train, f'{folder}/after.ckpt', trainer={'max_epochs': 2})


def test_entry_is_small_and_plain_also_after_the_fit(corpus, tmp_path):
    entry, resumed = run_ranks(2, saved_after_fit, tmp_path, corpus.plain(8, 2, shuffle=True))[0]
    assert json.loads(json.dumps(entry)) == entry and entry['version'] == 1
    assert len(entry['ranks']) == 2 and all(0 < len(one) < 30_000 for one in entry['ranks'])
    assert resumed.epochs == [1] * len(resumed.epochs) and not resumed.warnings


@pytest.mark.parametrize('semi_sorted', [False, True])
def test_other_ranks_and_batch_sizes_finish_the_epoch(corpus, tmp_path, semi_sorted):
    train = corpus.plain(43, shuffle=True, use_semi_sorted_batching=semi_sorted, drop_last=False)
    layouts = [(1, {'batch_size': 3}, 2), (2, {'batch_size': 4}, 2), (1, {'batch_size': 5, 'num_workers': 1}, None)]
    assert_finishes_the_epoch(corpus.ids(43), tmp_path, train, layouts[semi_sorted:])


def resumed_on(folder, first, second, change=None, **settings):
    earlier = leg(folder, first, saves=[('batch', 3)], stop=True, seed=1)
    path = earlier.saves[0][0]
    return earlier, leg(folder, second, change(path) if change else path, **{'seed': 1} | settings)


def test_changed_data_gets_one_warning(corpus, tmp_path):
    first, second = (corpus.plain(rows, 2, shuffle=True) for rows in (corpus.rows[:12], corpus.rows[12:24]))
    [(_, resumed)] = run_ranks(1, resumed_on, tmp_path, first, second)
    assert resumed.steps == 6
    assert len(resumed.warnings) == 1 and 'training data is not what' in resumed.warnings[0]


def test_checkpoint_without_the_entry_gets_a_new_order_and_a_warning(corpus, tmp_path):
    train = corpus.plain(24, 4, shuffle=True)
    [(earlier, resumed)] = run_ranks(1, resumed_on, tmp_path, train, train, without_entry)
    assert resumed.steps == 6 and max(Counter(map(tuple, earlier.batches + resumed.batches)).values()) == 1
    assert len(resumed.warnings) == 1 and 'no record' in resumed.warnings[0]


def under_two_seeds(folder, train):
    return [resumed_on(folder, train, train, seed=seed)[1] for seed in (1, 2)]


def test_new_seed_of_the_users_is_kept_and_the_epoch_is_still_finished(corpus, tmp_path):
    [(same, other)] = run_ranks(1, under_two_seeds, tmp_path, corpus.plain(12, 2, shuffle=True))
    assert other.batches == same.batches and other.weights != same.weights


def with_a_sampler_that_resumes_itself(folder, train):
    from torch.utils.data import DataLoader, Sampler

    class FromStep(Sampler):
        def __init__(self, trainer):
            self.trainer = trainer

        def __len__(self):
            return 12

        def __iter__(self):
            return iter(range(2 * self.trainer.global_step, 12))

    def replace(trainer):
        model, loader = trainer.lightning_module, trainer.lightning_module._train_dl
        model._train_dl = DataLoader(loader.dataset, 2, sampler=FromStep(trainer), collate_fn=loader.collate_fn)

    return whole_and_resumed(folder, train, [0.3], callbacks=[hooks(on_fit_start=replace)])


def test_sampler_of_the_users_is_left_to_itself(corpus, tmp_path):
    assert_same_run(run_ranks(1, with_a_sampler_that_resumes_itself, tmp_path, corpus.plain(12)))


@pytest.mark.parametrize('look', ['a batch', 'the number of steps'])
def test_loader_that_was_started_before_the_fit(corpus, tmp_path, look):
    train = corpus.plain(8, 2, shuffle=True, num_workers=1, persistent_workers=True)
    assert_same_run(run_ranks(1, after_a_look, tmp_path, train, look))


def after_a_look(folder, train, look):
    def peek(trainer):
        return (
            next(iter(trainer.lightning_module._train_dl)) if look == 'a batch' else trainer.estimated_stepping_batches
        )

    return whole_and_resumed(folder, train, [0.2], trainer={'max_epochs': 2}, callbacks=[hooks(on_fit_start=peek)])


def draws_on_the_gpu(folder, train):
    import torch

    def draw(trainer):
        generator = torch.cuda.default_generators[trainer.strategy.root_device.index]
        draws.append(torch.rand(1, generator=generator, device=generator.device).item())

    def seed(trainer):
        torch.cuda.default_generators[trainer.strategy.root_device.index].manual_seed(len(draws) + trainer.global_rank)

    draws = []
    whole_and_resumed(folder, train, [0.2], callbacks=[hooks(on_fit_start=seed, on_train_batch_start=draw)])
    return draws


def test_each_rank_gets_its_gpus_generator_back(corpus, tmp_path):
    with ranks_on(SIMULATED_GPU):
        first, second = run_ranks(2, draws_on_the_gpu, tmp_path, corpus.plain(16, 2))
    assert first[2:4] == first[4:] != second[4:] == second[2:4]
