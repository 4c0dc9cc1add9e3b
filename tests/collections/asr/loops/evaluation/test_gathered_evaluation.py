# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Ranks with their own, uneven loaders. Rank 0 gets the first batches, so one process can be given the same ones."""

import os

import pytest

from tests.collections.asr.ranks.runs import assert_same_metrics, run_trainer, scored_by
from tests.multirank import run_ranks
from tests.multirank.collectives import recorded_collectives

pytestmark = pytest.mark.integration


def run_unevenly(kind, action, shares, data, fit_on=None, **options):
    """`shares` has, for each set, each rank's number of batches. The loaders go straight to the Trainer."""
    from omegaconf import OmegaConf

    from tests.collections.asr.ranks.models import build

    rank, alone = int(os.environ['RANK']), os.environ['WORLD_SIZE'] == '1'
    source = build(kind, validation_ds=OmegaConf.create(data))
    batches = list(source.val_dataloader())
    sets = []
    for counts in shares:
        own, batches = batches[: sum(counts)], batches[sum(counts) :]
        sets.append(own if alone else own[sum(counts[:rank]) :][: counts[rank]])

    def arguments(model):
        loaders = [_Batches(own) for own in sets]
        return {'val_dataloaders' if action == 'fit' else 'dataloaders': loaders if len(loaders) > 1 else loaders[0]}

    training = {'train_ds': fit_on} if fit_on else {}
    return run_trainer(kind, action, arguments=arguments, **training, **options)


class _Batches:
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)

    def __len__(self):
        return len(self.batches)


def compare(kind, action, shares, data, **options):
    runs = run_ranks(len(shares[0]), run_unevenly, kind, action, shares, data, **options)
    [reference] = run_ranks(1, run_unevenly, kind, action, shares, data, **options)
    assert_same_metrics(runs, reference)
    assert all(run.returned == [pytest.approx(one, rel=1e-4) for one in reference.returned] for run in runs)
    return runs


def data_for(kind, corpus):
    special = {'frame': corpus.frames, 'sortformer': corpus.speakers}
    return special.get(kind, corpus.lhotse if kind in ('prompt', 'hybrid_prompt', 'canary', 'eou') else corpus.plain)(
        14
    )


KINDS = ['ctc', 'interctc', 'citrinet', 'rnnt', 'hybrid', 'prompt', 'hybrid_prompt', 'canary', 'eou']
KINDS += ['label', 'frame', 'sortformer', 'ssl']


@pytest.mark.parametrize('kind', KINDS)
def test_ranks_with_three_one_and_no_batches_report_what_one_process_does(corpus, kind):
    runs = compare(kind, 'validate', [[0, 3, 1]], data_for(kind, corpus))
    assert runs[0].metrics['val_utterances'] == 14


def test_uneven_batch_counts_finish(corpus):
    runs = compare('ctc', 'test', [[3, 1]], corpus.plain(14))
    assert scored_by(runs) == corpus.ids(14)
    assert runs[0].metrics['test_utterances'] == 14


def test_several_sets_need_no_config(corpus):
    runs = compare('hybrid', 'validate', [[2, 0], [0, 1], [1, 2]], corpus.plain(22))
    assert [runs[0].metrics[f'{prefix}val_utterances'] for prefix in ('', 'val_0_', 'val_1_', 'val_2_')] == [
        8,
        8,
        4,
        10,
    ]


def fit_then_validate_alone(shares, data, train):
    from lightning.pytorch.callbacks import ModelCheckpoint

    best = ModelCheckpoint('checkpoints', 'best', monitor='val_loss')
    settings = {'max_epochs': 2, 'num_sanity_val_steps': 1, 'enable_checkpointing': True}
    run = run_unevenly('ctc', 'fit', shares, data, train, trainer=settings, callbacks=[best])
    with open(best.best_model_path, 'rb') as file:
        return run, float(best.best_model_score), file.read()


def validate_checkpoint(data, checkpoint):
    with open('best.ckpt', 'wb') as file:
        file.write(checkpoint)

    def arguments(model):
        return {'ckpt_path': 'best.ckpt'}

    os.environ['TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD'] = '1'
    return run_trainer('ctc', 'validate', arguments=arguments, validation_ds=data).metrics['val_loss']


def test_validation_inside_fit_scores_what_the_checkpoint_holds(corpus):
    """Rank 0, whose BatchNorm statistics are saved, has no validation batch."""
    data = corpus.plain(8)
    (first, score, checkpoint), (second, *_) = run_ranks(2, fit_then_validate_alone, [[0, 2]], data, corpus.plain(16))
    assert first.validated_at == second.validated_at == [2, 4]
    assert run_ranks(1, validate_checkpoint, data, checkpoint) == [pytest.approx(score, rel=1e-5)]


def as_users_write_it(base):
    import torch
    import torchmetrics

    class Custom(base):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.longest = torchmetrics.MaxMetric()
            self.shortest = torchmetrics.MinMetric()

        def validation_step(self, batch, *_):
            audio, samples, tokens, token_counts = batch
            log_probs, frames, _ = self(input_signal=audio, input_signal_length=samples)
            self.wer.update(log_probs, frames, tokens, token_counts)
            _, errors, words = self.wer.compute()
            self.wer.reset()
            self.longest.update(samples)
            self.shortest.update(samples)
            self.log('val_shortest', self.shortest)
            self.log('val_samples', samples.float().mean(), on_step=True, on_epoch=True, sync_dist=True)
            self.log('val_tokens', token_counts.sum().float(), reduce_fx='sum', sync_dist=True)
            self.validation_step_outputs.append({'errors': errors, 'words': words, 'half': frames.bfloat16()})

        def multi_validation_epoch_end(self, outputs, dataloader_idx=0):
            errors, words = (torch.stack([one[key] for one in outputs]).sum() for key in ('errors', 'words'))
            frames = torch.cat([one['half'] for one in outputs]).float().sum()
            return {'log': {'val_rate': errors / words, 'val_longest': self.longest.compute(), 'val_frames': frames}}

    return Custom


def test_subclass_with_its_own_steps_and_logging_gets_global_numbers(corpus):
    runs = compare('ctc', 'validate', [[1, 0, 3]], corpus.plain(14), subclass=as_users_write_it)
    assert runs[0].metrics['val_tokens'] == sum(len(row['text'].split()) for row in corpus.rows[:14])


def collectives_by_size(data):
    counts = []
    for shares in ([[1, 1]], [[5, 1]]):
        run_unevenly('hybrid', 'validate', shares, data)
        with recorded_collectives() as collectives:
            run_unevenly('hybrid', 'validate', shares, data)
        counts.append(collectives)
    return counts


def test_collectives_do_not_depend_on_the_data(corpus):
    (few, many), other_rank = run_ranks(2, collectives_by_size, corpus.plain(24))
    assert few == many
    assert [few, many] == other_rank


@pytest.mark.parametrize('world_size', [1, 2])
def test_empty_set_is_named_and_the_others_are_scored(corpus, capsys, world_size):
    data = corpus.several(8, 0)
    runs = run_ranks(world_size, run_trainer, 'ctc', 'validate', validation_ds=data)
    assert f"validation set 2 of 2 ({data['manifest_filepath'][1]}) gave no batch" in capsys.readouterr().out
    assert (runs[0].metrics['set0_val_utterances'], runs[0].metrics['set1_val_utterances']) == (8, 0)
    assert 'set0_val_wer' in runs[0].metrics


@pytest.mark.parametrize('layout', ['plain', 'lhotse'])
def test_training_goes_on_if_the_only_set_is_empty(corpus, capsys, layout):
    data = getattr(corpus, layout)(4, max_duration=0.01)
    runs = run_ranks(
        2, run_trainer, 'ctc', 'fit', {'use_distributed_sampler': True}, train_ds=corpus.plain(8), validation_ds=data
    )
    assert f"validation set 1 of 1 ({data['manifest_filepath']}) gave no batch" in capsys.readouterr().out
    assert [run.steps for run in runs] == [1, 1]


def save_predictions(data, path):
    return run_unevenly('eou', 'validate', [[1, 2]], data, save_pred_to_file=path)


def test_saved_predictions_cover_all_ranks(corpus, tmp_path):
    run_ranks(2, save_predictions, corpus.lhotse(12), str(tmp_path / 'predictions.json'))
    [file] = tmp_path.iterdir()
    assert len(file.read_text().splitlines()) == 12


def with_a_running_count(base):
    import torchmetrics

    class Custom(base):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.count = torchmetrics.SumMetric()

        def on_validation_batch_start(self, batch, *_):
            self.count.update(len(batch[0]))
            self.count.compute()

        def on_validation_epoch_end(self):
            self.log('val_count', self.count.compute())

    return Custom


def test_metric_computed_in_steps_is_global_at_the_end(corpus):
    runs = compare('ctc', 'validate', [[1, 0, 3]], corpus.plain(14), subclass=with_a_running_count)
    assert runs[0].metrics['val_count'] == 14


def in_lockstep(base):
    class Custom(base):
        evaluate_in_lockstep = True

        def on_validation_start(self):
            self.validation_step_outputs = {'words': 0}

        def validation_step(self, batch, batch_idx):
            scores = self.validation_pass(batch, batch_idx)
            self.all_gather(scores['val_loss'])
            self.validation_step_outputs['words'] += scores['val_wer_denom']

        def on_validation_epoch_end(self):
            self.log('val_words', self.validation_step_outputs['words'])

    return Custom


def test_model_can_ask_for_steps_that_sync(corpus):
    runs = run_ranks(2, run_trainer, 'ctc', 'validate', validation_ds=corpus.plain(12), subclass=in_lockstep)
    assert [run.metrics['val_words'] for run in runs] == [
        sum(len(row['text'].split()) for row in corpus.rows[:12])
    ] * 2


def fit_and_save_within_the_epoch(data, train):
    from lightning.pytorch.callbacks import ModelCheckpoint

    settings, saver = (
        {'val_check_interval': 0.5, 'enable_checkpointing': True},
        ModelCheckpoint('saved', save_top_k=-1),
    )
    run_unevenly('ctc', 'fit', [[1, 0]], data, train, trainer=settings, callbacks=[saver])
    return len(os.listdir('saved'))


def test_rank_without_batches_saves_when_the_others_do(corpus):
    assert run_ranks(2, fit_and_save_within_the_epoch, corpus.plain(4), corpus.plain(16)) == [2, 2]
