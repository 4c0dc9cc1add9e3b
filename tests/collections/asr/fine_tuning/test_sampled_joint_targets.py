# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each

pytestmark = pytest.mark.integration


def compare_with_the_full_joint(targets):
    import torch

    model = build('sampled', joint={'n_samples': 100})
    targets = torch.tensor(targets, device=model.device)
    lengths = targets.new_tensor([targets.shape[1]] * len(targets))
    inputs = {
        'encoder_outputs': torch.rand(len(targets), 16, 5, device=model.device),
        'decoder_outputs': model.decoder(targets=targets, target_length=lengths)[0],
        'encoder_lengths': targets.new_tensor([5] * len(targets)),
        'transcripts': targets,
        'transcript_lengths': lengths,
    }
    sampled = model.joint(**inputs)[0].item()
    with torch.no_grad():
        assert sampled == pytest.approx(model.joint(**inputs)[0].item(), rel=1e-5), 'the losses differ'


def test_sampling_the_whole_vocabulary_gives_the_full_loss():
    check_each(compare_with_the_full_joint, [[[3, 1, 5]], [[0, 2], [7, 0]], [[4]]])
