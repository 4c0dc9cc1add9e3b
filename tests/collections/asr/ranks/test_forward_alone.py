# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import os

import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.runs import run_trainer
from tests.multirank import run_ranks
from tests.multirank.collectives import recorded_collectives

pytestmark = pytest.mark.integration
_TRANSFORMER = 'nemo.collections.asr.modules.transformer_encoder.TransformerEncoder'


def encode_before_and_after_joining(kind, encoder):
    """Both results for a clip that outgrows the positional table, and the collectives of the second."""
    import hydra
    import torch

    def module():
        if kind != 'transformer-encoder':
            return build(kind, encoder=encoder).encoder.eval()
        torch.manual_seed(0)
        return hydra.utils.instantiate({'_target_': _TRANSFORMER, **encoder}).eval()

    features, lengths = torch.rand(1, 16, 300 + 100 * int(os.environ['RANK'])), torch.tensor([300])
    with torch.no_grad():
        before = module()(audio_signal=features, length=lengths)[0]
        torch.distributed.init_process_group('gloo')
        joined = module()
        sizes = [buffer.shape for buffer in joined.buffers()]
        with recorded_collectives() as collectives:
            after = joined(audio_signal=features, length=lengths)[0]
    return (
        torch.allclose(before, after, atol=1e-6),
        sizes == [buffer.shape for buffer in joined.buffers()],
        collectives,
    )


@pytest.mark.parametrize(
    ('kind', 'encoder'),
    [
        ('ctc', {'pos_emb_max_len': 10}),
        ('ctc', {'pos_emb_max_len': 10, 'self_attention_model': 'abs_pos'}),
        ('citrinet', {}),
        ('transformer-encoder', {'feat_in': 16, 'd_model': 32, 'n_heads': 2, 'n_layers': 1, 'pos_emb_max_len': 10}),
    ],
    ids=['rel_pos', 'abs_pos', 'convolutional', 'transformer'],
)
def test_encoder_evaluates_without_a_collective(kind, encoder):
    for same_result, same_buffers, collectives in run_ranks(2, encode_before_and_after_joining, kind, encoder):
        assert collectives == [], 'the forward issued collectives'
        assert same_result
        assert same_buffers


def stream_on_rank_zero():
    import torch

    torch.distributed.init_process_group('gloo')
    model = build('sortformer', streaming_mode=True).eval()
    if torch.distributed.get_rank() == 0:
        with torch.no_grad():
            return tuple(model(audio_signal=torch.rand(1, 6400), audio_signal_length=torch.tensor([6400])).shape)


def test_streaming_sortformer_runs_on_one_rank():
    assert run_ranks(2, stream_on_rank_zero)[0] == (1, 10, 2)


def train_around_a_long_clip(kind, data, encoder, long_clip):
    import torch
    from lightning.pytorch.callbacks import LambdaCallback

    def infer(trainer, model, *_):
        if trainer.global_rank == 1 and long_clip:
            with torch.no_grad():
                clip, length = torch.ones(1, 80000, device=model.device), torch.tensor([80000], device=model.device)
                model.eval()(input_signal=clip, input_signal_length=length)
            model.train()

    callbacks = [LambdaCallback(on_train_batch_end=infer)]
    return run_trainer(kind, 'fit', {'limit_val_batches': 0}, callbacks, train_ds=data, encoder=encoder).weights


@pytest.mark.parametrize(
    ('kind', 'encoder'), [('ctc', {'pos_emb_max_len': 50}), ('citrinet', {})], ids=['ctc', 'citrinet']
)
def test_long_clip_on_one_rank_leaves_training_unchanged(corpus, kind, encoder):
    data = corpus.plain(24)
    with_clip, without = (run_ranks(2, train_around_a_long_clip, kind, data, encoder, clip) for clip in (True, False))
    assert with_clip == without


def test_training_without_the_sync_survives_clips_of_different_lengths(corpus):
    encoder = {'pos_emb_max_len': 10, 'sync_max_audio_length': False}
    unsynced = run_ranks(2, train_around_a_long_clip, 'ctc', corpus.plain(24), encoder, False)
    assert unsynced == run_ranks(2, train_around_a_long_clip, 'ctc', corpus.plain(24), {'pos_emb_max_len': 10}, False)
