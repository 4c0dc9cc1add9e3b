# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest
import torch

from nemo.collections.asr.losses.rnnt import RNNTLoss
from nemo.collections.asr.modules import SampledRNNTJoint


@pytest.mark.unit
@pytest.mark.parametrize('targets', [[[3, 1, 5]], [[0, 2], [7, 0]], [[4]]], ids=['unsorted', 'token 0', 'one token'])
def test_sampling_every_token_gives_the_full_loss(targets):
    torch.manual_seed(0)
    sizes = {'encoder_hidden': 4, 'pred_hidden': 4, 'joint_hidden': 4, 'activation': 'tanh'}
    joint = SampledRNNTJoint(sizes, num_classes=8, n_samples=100, fuse_loss_wer=True, fused_batch_size=2)
    joint.set_loss(RNNTLoss(num_classes=8))
    joint.set_wer(torch.nn.Identity())  # required, and not called
    targets = torch.tensor(targets)
    size, tokens = targets.shape
    batch = {
        'encoder_outputs': torch.randn(size, 4, 5),
        'decoder_outputs': torch.randn(size, 4, tokens + 1),
        'encoder_lengths': torch.full([size], 5),
        'transcripts': targets,
        'transcript_lengths': torch.full([size], tokens),
    }

    sampled = joint(**batch)[0].item()
    with torch.no_grad():  # which turns sampling off
        full = joint(**batch)[0].item()

    assert sampled == pytest.approx(full, rel=1e-5), 'the losses differ'
