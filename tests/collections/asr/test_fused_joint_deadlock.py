# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The fused joints' WER, on two gloo ranks whose batches split into different numbers of sub-batches."""

import os
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from kaldialign import edit_distance

from nemo.collections.asr.losses.rnnt import RNNTLoss
from nemo.collections.asr.metrics.wer import WER
from nemo.collections.asr.modules import HATJoint, RNNTDecoder, RNNTJoint, SampledRNNTJoint
from nemo.collections.asr.parts.submodules.rnnt_decoding import RNNTDecoding, RNNTDecodingConfig

JOINTS = {'rnnt': RNNTJoint, 'hat': HATJoint, 'sampled': SampledRNNTJoint}
WORDS, HIDDEN, FRAMES = ['a', 'b', 'c'], 8, 6
# Three sub-batches of two, and one. The lengths differ, so a mean of rates is not the rate of the totals.
TEXTS_BY_RANK = [['a', 'b', 'a b c b a', 'b b a c', 'c a'], ['c b', 'a']]
DEADLOCK_AFTER = timedelta(seconds=10)


def build_joint(kind):
    torch.manual_seed(0)
    sizes = {'encoder_hidden': HIDDEN, 'pred_hidden': HIDDEN, 'joint_hidden': HIDDEN, 'activation': 'relu'}
    options = {'n_samples': 2} if kind == 'sampled' else {}
    joint = JOINTS[kind](sizes, len(WORDS), fuse_loss_wer=True, fused_batch_size=2, **options)
    decoder = RNNTDecoder({'pred_hidden': HIDDEN, 'pred_rnn_layers': 1}, len(WORDS))
    # A joint that emits only blanks scores 1 however its errors are summed.
    (joint.blank_pred[-2] if kind == 'hat' else joint.joint_net[-1]).bias.data[-1] = -10
    config = RNNTDecodingConfig(strategy='greedy')
    config.greedy.max_symbols_per_step = 1
    decoding = RNNTDecoding(config, decoder, joint, [f'{word} ' for word in WORDS])
    joint.set_loss(RNNTLoss(len(WORDS)))
    joint.set_wer(WER(decoding, log_prediction=False))
    return joint


def make_batch(texts):
    labels = [torch.tensor([WORDS.index(word) for word in text.split()]) for text in texts]
    return {
        'encoder_outputs': 5 * torch.randn(len(texts), HIDDEN, FRAMES, generator=torch.Generator().manual_seed(0)),
        'encoder_lengths': torch.full([len(texts)], FRAMES),
        'decoder_outputs': None,
        'transcripts': torch.nn.utils.rnn.pad_sequence(labels, batch_first=True),
        'transcript_lengths': torch.tensor([len(row) for row in labels]),
    }


def score(joint, texts, training):
    """The rate, the errors and the words, as the joint returns them."""
    with torch.set_grad_enabled(training):
        _, *scores = joint.train(training)(**make_batch(texts), compute_wer=True)
    return [value.item() for value in scores]


def expected_score(kind, *batches):
    """The same three numbers, with no metric, no sub-batches and no other rank."""
    decode, errors, words = build_joint(kind).wer.decoding.rnnt_decoder_predictions_tensor, 0, 0
    for texts in batches:
        batch = make_batch(texts)
        for text, heard in zip(texts, decode(batch['encoder_outputs'], batch['encoder_lengths']), strict=True):
            errors += edit_distance(text.split(), heard.text.split())['total']
            words += len(text.split())
    return pytest.approx([errors / words, errors, words])


def run_rank(rank, folder):
    if sys.platform == 'linux':
        os.environ['GLOO_SOCKET_IFNAME'] = 'lo'
    store = (folder / 'store').as_uri()
    dist.init_process_group('gloo', init_method=store, rank=rank, world_size=2, timeout=timedelta(minutes=5))
    results = {}
    for kind in JOINTS:
        for training in (False, True):
            joint = build_joint(kind)
            dist.barrier()
            # A group for each case, so that one deadlock ends soon and doesn't spoil the next case.
            joint.wer.process_group = dist.new_group(timeout=DEADLOCK_AFTER)
            try:
                results[kind, training] = score(joint, TEXTS_BY_RANK[rank], training)
            except RuntimeError as error:
                results[kind, training] = f'Rank {rank} did not finish: {error}'
    dist.barrier()
    torch.save(results, folder / f'{rank}.pt')
    dist.destroy_process_group()


@pytest.fixture(scope='module')
def scores_by_rank(tmp_path_factory):
    folder = tmp_path_factory.mktemp('ranks')
    torch.multiprocessing.spawn(run_rank, args=(folder,), nprocs=2)

    def look_up(kind, training):
        scores = [torch.load(folder / f'{rank}.pt')[kind, training] for rank in range(2)]
        if errors := [result for result in scores if isinstance(result, str)]:
            pytest.fail('\n'.join(errors))
        return scores

    return look_up


@pytest.mark.integration
@pytest.mark.parametrize('kind', JOINTS)
def test_evaluation_gives_both_ranks_the_wer_of_all_utterances(scores_by_rank, kind):
    assert scores_by_rank(kind, training=False) == [expected_score(kind, *TEXTS_BY_RANK)] * 2


@pytest.mark.integration
@pytest.mark.parametrize('kind', JOINTS)
def test_training_gives_each_rank_the_wer_of_its_own_batch(scores_by_rank, kind):
    assert scores_by_rank(kind, training=True) == [expected_score(kind, texts) for texts in TEXTS_BY_RANK]


@pytest.mark.unit
@pytest.mark.parametrize('kind', JOINTS)
def test_wer_does_not_depend_on_fused_batch_size(kind):
    joint, texts = build_joint(kind), TEXTS_BY_RANK[0]
    for size in (1, 2, 3, 5):
        joint.set_fused_batch_size(size)
        assert score(joint, texts, training=True) == expected_score(kind, texts), f'wrong WER in sub-batches of {size}'


@pytest.mark.unit
@pytest.mark.parametrize('kind', JOINTS)
def test_decoding_error_leaves_the_mode_and_the_sync_as_they_were(kind):
    joint, batch = build_joint(kind).train(), make_batch(['a b'])
    batch['encoder_outputs'] = batch['encoder_outputs'][:, :-1]
    with pytest.raises(RuntimeError, match='shapes'):
        joint(**batch, compute_wer=True)
    assert joint.training and joint.wer._to_sync, 'the metric no longer syncs as it did'
