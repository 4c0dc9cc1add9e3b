# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Which decoders the fused joint gives the whole batch."""

import sys

import pytest
import torch

from tests.collections.asr.tiny_models import build_model
from tests.multirank import run_ranks

pytestmark = [pytest.mark.integration, pytest.mark.skipif(sys.platform != 'linux', reason='the harness reads /proc')]


def decode(kind, **decoding):
    """The sizes of the decoder's batches, the errors that the joint counts, and those of sub-batches on their own."""
    model, sizes = build_model(kind, decoding=decoding), []
    encoded, frames = torch.randn(5, 16, 9), torch.tensor([4, 9, 3, 7, 5])
    labels, tokens = torch.randint(7, (5, 3)), torch.tensor([3, 1, 2, 0, 3])
    apart = 0
    for sub_batch in zip(*(tensor.split(2) for tensor in (encoded, frames, labels, tokens)), strict=True):
        model.wer.update(*sub_batch)
        apart += model.wer.scores.item()

    decode = model.decoding.rnnt_decoder_predictions_tensor

    def noting_size(encoder_output, *args, **kwargs):
        sizes.append(len(encoder_output))
        return decode(encoder_output, *args, **kwargs)

    model.decoding.rnnt_decoder_predictions_tensor = noting_size
    inputs = {'encoder_outputs': encoded, 'decoder_outputs': None, 'encoder_lengths': frames}
    errors = model.joint(**inputs, transcripts=labels, transcript_lengths=tokens, compute_wer=True)[2]
    return sizes, errors.item(), apart


@pytest.mark.parametrize('kind', ['rnnt', 'tdt', 'sampled'])
def test_batched_greedy_decoder_takes_the_whole_batch(kind):
    ((sizes, errors, apart),) = run_ranks(1, decode, kind)
    assert sizes == [5], 'decoded in sub-batches'
    assert errors == apart > 0


@pytest.mark.parametrize(
    'kind, decoding',
    [
        ('rnnt', {'strategy': 'malsd_batch', 'beam': {'beam_size': 2}}),
        ('rnnt', {'preserve_alignments': True}),
        ('multiblank', {}),
    ],
    ids=['beam search', 'alignments', 'multi-blank'],
)
def test_other_decoders_keep_their_sub_batches(kind, decoding):
    ((sizes, errors, apart),) = run_ranks(1, decode, kind, **decoding)
    assert sizes == [2, 2, 1]
    assert errors == apart > 0
