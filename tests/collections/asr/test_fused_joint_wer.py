# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""WER in the fused transducer joint, on real models and gloo ranks."""

import math
import sys
from typing import NamedTuple

import pytest
import torch

from tests.collections.asr import tone_corpus
from tests.collections.asr.tiny_models import build_model, build_trainer, lhotse_set
from tests.multirank import run_ranks
from tests.multirank.collectives import recorded_collectives

pytestmark = [pytest.mark.integration, pytest.mark.skipif(sys.platform != 'linux', reason='the harness reads /proc')]

KINDS = ['rnnt', 'hybrid', 'prompt', 'hybrid_prompt', 'sampled']
JOINTS = ['rnnt', 'sampled', 'hat']
# Short references, then long ones: any mean of ratios is far from the ratio of the totals.
SKEWED = ['do', 're', 'mi', 'fa', 'sol la ti do re mi', 'ti la sol fa mi re', 'do mi sol do mi sol']


@pytest.fixture(scope='module')
def manifest(tmp_path_factory):
    """Gives a manifest of that many utterances, the last four with the longest references."""

    def write(count):
        texts = tone_corpus.random_texts(count - 4, seed=count, max_words=1) + ['do re mi fa sol'] * 4
        return tone_corpus.write_manifest(tmp_path_factory.mktemp('corpus') / 'set.json', texts)

    return write


class Run(NamedTuple):
    metrics: dict
    batch_sizes: list
    weights: dict


def run_trainer(kind, action, weights=None, **config):
    from lightning.pytorch.callbacks import LambdaCallback

    sizes = []

    def note_size(trainer, module, batch, *_):
        sizes.append(len(batch[0]))

    hooks = ['on_train_batch_start', 'on_validation_batch_start', 'on_test_batch_start']
    trainer = build_trainer(callbacks=[LambdaCallback(**dict.fromkeys(hooks, note_size))], log_every_n_steps=1)
    model = build_model(kind, trainer, **config)
    if weights:
        model.load_state_dict(weights)
    getattr(trainer, action)(model)
    return Run({name: value.item() for name, value in trainer.callback_metrics.items()}, sizes, model.state_dict())


def one_process_wer(kind, data, weights):
    """The reference: no sub-batches and no other rank."""
    joint = {'fused_batch_size': 1000} if kind == 'sampled' else {'fuse_loss_wer': False}
    (run,) = run_ranks(
        1, run_trainer, kind, 'validate', weights, validation_ds=data, joint=joint, compute_eval_loss=False
    )
    assert run.metrics['val_wer'] != 1, 'a model that says nothing scores 1 however its errors are summed'
    return run.metrics['val_wer']


class TestUnevenBatchesFinish:
    @pytest.mark.parametrize('kind', KINDS)
    @pytest.mark.parametrize('action', ['fit', 'validate', 'test'])
    @pytest.mark.parametrize('sizes', [[16, 4], [8, 8, 4]], ids=['2 ranks', '3 ranks'])
    def test_every_rank_reports_the_wer_of_one_process(self, manifest, kind, action, sizes):
        data = lhotse_set(manifest(20), batch_size=sizes[0])
        sets = {'test_ds': data} if action == 'test' else {'validation_ds': data}
        if action == 'fit':
            sets['train_ds'] = lhotse_set(manifest(2 * len(sizes)), batch_size=2)

        runs = run_ranks(len(sizes), run_trainer, kind, action, **sets)

        assert [run.batch_sizes[-1] for run in runs] == sizes
        expected = pytest.approx(one_process_wer(kind, data, runs[0].weights))
        assert [run.metrics['test_wer' if action == 'test' else 'val_wer'] for run in runs] == [expected] * len(sizes)

    @pytest.mark.parametrize('kind', ['rnnt', 'tdt'])
    def test_only_the_last_of_several_batches_is_short(self, manifest, kind):
        data = lhotse_set(manifest(130), batch_size=24)
        runs = run_ranks(2, run_trainer, kind, 'validate', validation_ds=data, compute_eval_loss=False)
        assert [run.batch_sizes for run in runs] == [[24, 24, 24], [24, 24, 10]]
        expected = pytest.approx(one_process_wer(kind, data, runs[0].weights))
        assert [run.metrics['val_wer'] for run in runs] == [expected] * 2

    @pytest.mark.parametrize('sizes', [[8, 2], [4, 4, 2]])
    def test_sampled_joint_logs_training_wer(self, manifest, sizes):
        runs = run_ranks(len(sizes), run_trainer, 'sampled', 'fit', train_ds=lhotse_set(manifest(10), sizes[0]))
        assert [run.batch_sizes for run in runs] == [[size] for size in sizes]
        assert all(0 < run.metrics['training_batch_wer'] < math.inf for run in runs)


class Batch:
    """Random encoder output with the given references, for calling a model's joint directly."""

    def __init__(self, model, texts):
        self.model, self.texts = model, texts
        ids = [torch.tensor(model.tokenizer.text_to_ids(text), dtype=torch.long) for text in texts]
        self.targets = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True)
        self.target_lengths = torch.tensor([len(row) for row in ids])
        generator = torch.Generator().manual_seed(len(texts))
        self.encoded = torch.randn(len(texts), model.joint.encoder_hidden, 6, generator=generator)
        self.lengths = torch.randint(3, 7, [len(texts)], generator=generator)

    def score(self, fused_batch_size, training=False, **options):
        """WER, errors and words, as the fused joint returns them."""
        self.model.train(training)
        self.model.joint.set_fused_batch_size(fused_batch_size)
        inputs = {'encoder_outputs': self.encoded, 'encoder_lengths': self.lengths, 'decoder_outputs': None}
        references = {'transcripts': self.targets, 'transcript_lengths': self.target_lengths}
        with torch.set_grad_enabled(training):
            _, *scores = self.model.joint(**inputs, **references, compute_wer=True, **options)
        return tuple(score.item() for score in scores)

    def transcribe(self):
        return [h.text for h in self.model.decoding.rnnt_decoder_predictions_tensor(self.encoded, self.lengths)]

    def count(self):
        """Errors and words, without the metric."""
        from kaldialign import edit_distance

        pairs = zip(self.texts, self.transcribe(), strict=True)
        errors = sum(edit_distance(text.split(), heard.split())['total'] for text, heard in pairs)
        return errors, len(' '.join(self.texts).split())


def score_in_every_split(kind, texts, training):
    batch = Batch(build_model(kind), texts)
    return batch.count(), [batch.score(size, training) for size in (1, 2, 3, len(texts))]


@pytest.mark.parametrize('training', [False, True])
@pytest.mark.parametrize('kind', ['rnnt', 'sampled'])
@pytest.mark.parametrize('texts', [SKEWED, ['', '', 'do re', '']], ids=['skewed', 'empty'])
def test_wer_is_total_errors_over_total_words(texts, kind, training):
    (((errors, words), scores),) = run_ranks(1, score_in_every_split, kind, texts, training)
    assert scores == [pytest.approx((errors / words, errors, words))] * 4, 'WER depends on fused_batch_size'


def count_collectives(kind, training):
    torch.distributed.init_process_group('gloo')
    model, counts = build_model(kind), []
    for size, fused_batch_size in [(1, 1), (7, 1), (7, 2), (7, 7), (4, 16)]:
        with recorded_collectives() as collectives:
            Batch(model, SKEWED[:size]).score(fused_batch_size, training)
        counts.append(len(collectives))
    return counts


@pytest.mark.parametrize('kind', JOINTS)
def test_evaluation_issues_a_fixed_number_of_collectives(kind):
    first, second = run_ranks(2, count_collectives, kind, training=False)
    assert first == second == [first[0]] * 5, 'the number of collectives varies'
    assert first[0] > 0


@pytest.mark.parametrize('kind', JOINTS)
def test_training_issues_no_collective(kind):
    assert run_ranks(2, count_collectives, kind, training=True) == [[0] * 5] * 2, 'training issued collectives'


def score_on_each_rank(texts_by_rank, training=False, sync_on_compute=True):
    from nemo.collections.asr.metrics.wer import WER

    torch.distributed.init_process_group('gloo')
    model = build_model('rnnt')
    model.joint.set_wer(WER(model.decoding, log_prediction=False, sync_on_compute=sync_on_compute))
    batch = Batch(model, texts_by_rank[torch.distributed.get_rank()])
    return batch.count(), batch.score(2, training)


def test_rank_with_only_empty_references_adds_its_insertions():
    (first, first_score), (second, second_score) = run_ranks(2, score_on_each_rank, [['', ''], ['do re', 'mi']])
    assert first[0] > 0 == first[1]
    errors = first[0] + second[0]
    assert first_score == second_score == pytest.approx((errors / 3, errors, 3))


@pytest.mark.parametrize('settings', [{'training': True}, {'sync_on_compute': False}], ids=str)
def test_counts_stay_local_in_training_or_when_the_metric_says_so(settings):
    for counts, score in run_ranks(2, score_on_each_rank, [SKEWED[:3], SKEWED[3:]], **settings):
        assert score[1:] == counts


def score_after_a_decoding_error(kind):
    torch.distributed.init_process_group('gloo')
    model = build_model(kind)
    batch = Batch(model, ['do re', 'mi'])
    broken = Batch(model, ['do re', 'mi'])
    broken.encoded = broken.encoded[:, :-1]
    with pytest.raises(RuntimeError, match='shapes'):
        broken.score(2, training=True)
    assert model.joint.training, 'the metric no longer syncs as it did'
    model.wer.update(batch.encoded, batch.lengths, batch.targets, batch.target_lengths)
    return model.wer.compute()[2].item()


@pytest.mark.parametrize('kind', JOINTS)
def test_decoding_error_leaves_the_metric_syncing(kind):
    assert run_ranks(2, score_after_a_decoding_error, kind) == [6, 6], 'the metric no longer syncs'


def keep_hypotheses():
    batch = Batch(build_model('rnnt'), SKEWED)
    batch.score(2, keep_hypotheses=True)
    kept = [hypothesis.text for hypothesis in batch.model.joint.get_hypotheses()]
    return kept, batch.transcribe(), batch.model.wer.words.item()


def test_hypotheses_of_all_sub_batches_are_kept_and_the_metric_is_left_reset():
    ((kept, expected, words_left),) = run_ranks(1, keep_hypotheses)
    assert kept == expected
    assert words_left == 0


def score_with_a_metric_of_plain_numbers():
    from nemo.collections.asr.metrics.wer import WER

    class PlainWER(WER):
        def compute(self):
            return tuple(value.item() for value in super().compute())

    batch = Batch(build_model('rnnt'), SKEWED)
    batch.model.joint.set_wer(PlainWER(batch.model.decoding, log_prediction=False))
    return batch.count(), batch.score(2)


def test_metric_may_compute_plain_numbers():
    ((counts, score),) = run_ranks(1, score_with_a_metric_of_plain_numbers)
    assert score[1:] == counts
