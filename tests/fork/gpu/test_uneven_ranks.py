"""Under NCCL an unmatched collective waits for ever, or mixes unrelated numbers."""

import math

import pytest

from tests.collections.asr.ranks.runs import assert_same_metrics, run_trainer, scored_by, trained_on
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration
SIZE = 13
CASES = {
    'rnnt, fused, Lhotse': ('rnnt', lambda corpus: corpus.lhotse(SIZE), {}),
    'tdt, odd shards': ('tdt', lambda corpus: corpus.tarred([7, 2, 4], 2), {}),
    'ctc, plain': ('ctc', lambda corpus: corpus.plain(SIZE), {}),
    'hybrid, a rank without shards': ('hybrid', lambda corpus: corpus.tarred([SIZE]), {}),
    'ctc, SyncBatchNorm': ('ctc', lambda corpus: corpus.tarred([10, 3], 2), {'sync_batchnorm': True}),
    'rnnt, bf16': ('rnnt', lambda corpus: corpus.tarred([10, 3], 2), {'precision': 'bf16-mixed'}),
    'canary, Lhotse': ('canary', lambda corpus: corpus.lhotse(SIZE), {}),
}


def validate_then_fit(kind, data, settings):
    import torch
    from lightning.pytorch.callbacks import LambdaCallback

    seen = set()

    def note(trainer, model, *_):
        seen.add((model.device.type, torch.distributed.get_backend(), torch.is_inference_mode_enabled()))

    validated = run_trainer(
        kind, 'validate', settings, [LambdaCallback(on_validation_batch_end=note)], validation_ds=data
    )
    return validated, run_trainer(kind, 'fit', settings, train_ds=data | {'shuffle': True}, validation_ds=data), seen


@pytest.mark.parametrize('name', CASES)
def test_uneven_ranks_finish_with_the_numbers_of_one(corpus, name):
    kind, layout, settings = CASES[name]
    data = layout(corpus)
    validated, fitted, seen = zip(*run_ranks(2, validate_then_fit, kind, data, settings), strict=True)
    assert seen == ({('cuda', 'nccl', True)},) * 2
    assert scored_by(validated) == scored_by(fitted) == corpus.ids(SIZE)
    assert_same_metrics(validated, run_ranks(1, run_trainer, kind, 'validate', settings, validation_ds=data)[0])
    assert sorted(set(trained_on(fitted, 0))) == corpus.ids(SIZE)
    assert fitted[0].weights == fitted[1].weights


def validate_fit_and_test(data):
    """Tensors that inference mode makes can't be trained with, so none may stay in the model."""
    from tests.collections.asr.ranks.models import build
    from tests.collections.asr.tiny_models import build_trainer

    trainer = build_trainer(num_sanity_val_steps=1, max_epochs=2)
    model = build('hybrid', trainer, train_ds=data, validation_ds=data, test_ds=data, encoder={'pos_emb_max_len': 4})
    before = trainer.validate(model, verbose=False)[0]['val_loss']
    trainer.fit(model)
    return before, trainer.test(model, verbose=False)[0]['test_loss']


def test_training_follows_evaluation_in_inference_mode(corpus):
    first, second = run_ranks(2, validate_fit_and_test, corpus.tarred([6, 2], 2))
    assert first == second
    assert first[1] < first[0]


def statistics_after_fitting(data, precision):
    from lightning.pytorch.callbacks import LambdaCallback

    statistics = []

    def note(trainer, model):
        statistics.extend(model.encoder.layers[0].conv.batch_norm.running_var.tolist())

    settings = {'precision': precision, 'sync_batchnorm': True, 'limit_val_batches': 0}
    encoder = dict.fromkeys(['dropout', 'dropout_pre_encoder', 'dropout_emb', 'dropout_att'], 0.0)
    config = {'train_ds': data, 'encoder': encoder, 'optim': {'lr': 0.0}, 'compute_eval_loss': False}
    return run_trainer('rnnt', 'fit', settings, [LambdaCallback(on_train_end=note)], **config).steps, statistics


@pytest.mark.parametrize('precision', ['32-true', 'bf16-mixed', '16-mixed', 'bf16-true'])
def test_idle_rank_adds_nothing_to_sync_batch_norm(corpus, precision):
    data = corpus.tarred([6, 2], 2, too_long=[1])
    first, second = run_ranks(2, statistics_after_fitting, data, precision)
    [(steps, alone)] = run_ranks(1, statistics_after_fitting, data, precision)
    assert first == second == (steps, pytest.approx(alone, rel=2e-2))


def scales_and_weights(data):
    from lightning.pytorch.callbacks import LambdaCallback

    steps = []

    def note(trainer, model, *_):
        steps.append((trainer.precision_plugin.scaler.get_scale(), model.decoder.decoder_layers[0].bias.tolist()))

    settings = {'precision': '16-mixed', 'sync_batchnorm': True, 'limit_val_batches': 0, 'max_epochs': 3}
    run_trainer('ctc', 'fit', settings, [LambdaCallback(on_train_batch_end=note)], train_ds=data)
    return steps


def test_loss_scale_falls_alike_on_idle_and_working_ranks(corpus):
    first, second = run_ranks(2, scales_and_weights, corpus.tarred([8, 2], 2))
    assert first == second
    (first_scale, initial), (last_scale, trained) = first[0], first[-1]
    assert last_scale < first_scale < 2**16, 'no step overflowed'
    assert trained != initial and all(map(math.isfinite, trained))
