# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Evaluation code that counts on all ranks taking the same steps, as they do with a padding sampler."""

import random

import pytest

from tests.collections.asr.ranks.layouts import one_set
from tests.collections.asr.ranks.runs import assert_same_metrics, run_trainer, scored_by, utterances
from tests.multirank import RankFailed, run_ranks

pytestmark = pytest.mark.integration


def validate_with_collectives(data, **settings):
    """The run, and all ranks' utterances as one all_gather at the end gives them."""
    import torch
    from lightning.pytorch import Callback

    own, gathered = [], []

    class Gathers(Callback):
        def on_validation_batch_end(self, trainer, model, outputs, batch, *_):
            assert trainer.log_dir  # a broadcast
            model.all_gather(batch[1])
            own.extend(utterances(batch))

        def on_validation_epoch_end(self, trainer, model):
            gathered.extend(model.all_gather(torch.tensor(own)).flatten().tolist())

    return run_trainer('ctc', 'validate', settings, [Gathers()], validation_ds=one_set(data)), gathered


# The ranks, the data, its utterances, and how many a padding sampler makes of them.
EVEN_ON_STOCK = {
    'plain': (2, lambda corpus: corpus.plain(20), 20, 20),
    'plain, padded': (3, lambda corpus: corpus.plain(19), 19, 21),
    'fewer than the ranks': (2, lambda corpus: corpus.plain(1), 1, 2),
    'tarred': (2, lambda corpus: corpus.tarred([10, 10]), 20, 20),
    'buckets': (2, lambda corpus: corpus.bucketed([[6, 6], [3, 3]], 1, bucketing_batch_size=[4, 2]), 18, 18),
    'Lhotse': (2, lambda corpus: corpus.lhotse(20), 20, 20),
    'Lhotse, padded': (2, lambda corpus: corpus.lhotse(9), 9, 10),
}


@pytest.mark.parametrize('case', EVEN_ON_STOCK)
def test_gathered_list_has_each_utterance_and_no_more_padding(corpus, case):
    ranks, layout, size, padded = EVEN_ON_STOCK[case]
    for _, gathered in run_ranks(ranks, validate_with_collectives, layout(corpus)):
        assert (sorted(set(gathered)), len(gathered)) == (corpus.ids(size), padded)


def test_collectives_finish_with_tarred_lhotse_data(corpus):
    data = corpus.tarred([7], use_lhotse=True, shard_seed=0)
    for _, gathered in run_ranks(2, validate_with_collectives, data, limit_val_batches=3):
        assert sorted(set(gathered)) == corpus.ids(7)


def test_odd_shards_that_only_one_rank_can_read_are_matched(corpus):
    data = corpus.tarred([6, 6, 6], shard_manifests=True)
    runs = [run for run, _ in run_ranks(2, validate_with_collectives, data)]
    assert scored_by(runs) == corpus.ids(18)
    assert runs[0].metrics['val_utterances'] == 18


@pytest.mark.parametrize('limit', [1.0, 2])
def test_last_utterance_is_scored_where_the_limit_allows_all_batches(corpus, limit):
    data = corpus.plain(13)
    assert scored_by(
        run_ranks(2, run_trainer, 'ctc', 'validate', {'limit_val_batches': limit}, validation_ds=data)
    ) == (corpus.ids(13))


def that_counts_in_every_way(base):
    import torch
    import torchmetrics

    class Counting(base):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.frames, self.lengths = torchmetrics.SumMetric(), torchmetrics.CatMetric()

        def validation_step(self, batch, *_):
            self.all_gather(batch[3])
            self.frames.update(batch[1])
            self.lengths.update(batch[1])
            self.log('val_frames', self.frames)
            self.log('val_tokens', batch[3].sum().float(), reduce_fx='sum', sync_dist=True)
            self.validation_step_outputs.append({'samples': batch[1].sum()})

        def multi_validation_epoch_end(self, outputs, dataloader_idx=0):
            samples = torch.stack([one['samples'] for one in outputs]).sum().float()
            return {'log': {'val_samples': samples, 'val_listed': self.lengths.compute().sum()}}

    return Counting


def test_filler_step_counts_for_nothing(corpus):
    options = {'validation_ds': corpus.plain(13), 'subclass': that_counts_in_every_way}
    [alone] = run_ranks(1, run_trainer, 'ctc', 'validate', **options)
    assert_same_metrics(run_ranks(3, run_trainer, 'ctc', 'validate', **options), alone)


@pytest.mark.parametrize('layout', ['plain', 'tarred', 'lhotse'])
def test_drop_last_gives_whole_batches_only(corpus, layout):
    data = getattr(corpus, layout)([7, 7] if layout == 'tarred' else 14, drop_last=True)
    first, second = run_ranks(2, steps_as_a_callback_sees_them, data)
    assert (first, second) == ([(4, False), (4, False)], [(4, False), (4, True)])


def that_keeps_training_losses(base):
    import torchmetrics

    class Keeping(base):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.losses, self.steps = torchmetrics.CatMetric(), torchmetrics.SumMetric()

        def training_step(self, *args):
            output = super().training_step(*args)
            self.losses.update(output['loss'])
            self.steps.update(1)
            return output

        def on_train_epoch_end(self):
            self.log('steps', self.steps.compute())

    return Keeping


def test_filler_step_leaves_training_metrics_usable(corpus):
    data = {'train_ds': corpus.plain(4, 2), 'validation_ds': corpus.plain(3), 'subclass': that_keeps_training_losses}
    assert [run.metrics['steps'] for run in run_ranks(2, run_trainer, 'ctc', 'fit', {'max_epochs': 2}, **data)] == [
        4,
        4,
    ]


def steps_as_a_callback_sees_them(data):
    from lightning.pytorch.callbacks import LambdaCallback

    from nemo.core.loops.evaluation.even_steps import is_filler_step

    steps = []

    def note(trainer, model, batch, *_):
        steps.append((len(batch[0]), is_filler_step(trainer)))

    run_trainer('ctc', 'validate', callbacks=[LambdaCallback(on_validation_batch_start=note)], validation_ds=data)
    return steps


def test_callback_can_tell_a_filler_step(corpus):
    first, second = run_ranks(2, steps_as_a_callback_sees_them, corpus.plain(13))
    assert (first, second) == ([(4, False), (2, False), (1, False)], [(4, False), (2, False), (1, True)])


def that_totals_words_itself(base):
    class Totalling(base):
        words = 0

        def validation_step(self, batch, *_):
            log_probs, frames, _ = self(input_signal=batch[0], input_signal_length=batch[1])
            self.wer.update(log_probs, frames, batch[2], batch[3])
            self.words += self.wer.compute()[2]
            self.wer.reset()

        def on_validation_epoch_end(self):
            self.log('val_words', self.words.float())

    return Totalling


def validate_with_own_total(data, **config):
    return run_trainer('ctc', 'validate', validation_ds=data, subclass=that_totals_words_itself, **config).metrics


def test_own_total_gets_a_warning_whose_setting_mends_it(corpus, capsys):
    data, warning = corpus.plain(12), 'Totalling: wer.compute() in an evaluation step'
    run_ranks(2, run_trainer, 'ctc', 'validate', validation_ds=data)
    assert 'evaluate_in_lockstep' not in capsys.readouterr().out
    run_ranks(2, validate_with_own_total, data)
    assert warning in (said := capsys.readouterr().out) and '+model.validation_ds.evaluate_in_lockstep=true' in said

    words, lockstep = sum(len(row['text'].split()) for row in corpus.rows[:12]), {'evaluate_in_lockstep': True}
    assert run_ranks(2, validate_with_own_total, data, **lockstep)[0]['val_words'] == words
    assert run_ranks(2, validate_with_own_total, corpus.lhotse(12, **lockstep))[0]['val_words'] == words
    assert warning not in capsys.readouterr().out
    with pytest.raises(RankFailed, match=r"model\.evaluate_in_lockstep is 'yes'"):
        run_ranks(2, validate_with_own_total, data, evaluate_in_lockstep='yes')


def check_drawn_deals():
    from nemo.core.loops.evaluation.even_steps import Filler, Sizes, even_steps

    for seed in range(500):
        rng = random.Random(seed)
        ranks, sizes, items = rng.randint(2, 5), rng.choice(list(Sizes)), iter(range(999))
        lengths = [rng.choice([4, 4, rng.randint(1, 6)]) for _ in range(rng.randint(0, 12))]
        batches = [[next(items) for _ in range(length)] for length in lengths]
        by_rank = [list(even_steps(batches, rank, ranks, sizes)) for rank in range(ranks)]
        steps = list(zip(*by_rank, strict=True))
        real = [item for step in steps for batch in step if not isinstance(batch, Filler) for item in batch]
        assert sorted(real) == list(range(sum(lengths))), seed
        if sizes is Sizes.WHOLE:
            assert sorted(batch for step in steps for batch in step if not isinstance(batch, Filler)) == batches, seed
        else:
            assert not any(isinstance(batch, Filler) for step in steps[:-1] for batch in step), seed
        for step in steps:
            found = {len(batch.batch if isinstance(batch, Filler) else batch) for batch in step}
            assert 0 < min(found) <= max(found) <= max(lengths) and (sizes is Sizes.FREE or len(found) == 1), seed
    return seed


def test_any_deal_has_each_item_once_in_equal_steps():
    assert run_ranks(1, check_drawn_deals) == [499]
