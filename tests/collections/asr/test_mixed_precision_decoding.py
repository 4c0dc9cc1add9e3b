# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest
import torch

from tests.collections.asr import tone_corpus
from tests.collections.asr.tiny_models import build_model, build_trainer, lhotse_set
from tests.multirank import run_ranks
from tests.multirank.devices import ranks_on
from tests.multirank.simulated_gpu import SIMULATED_GPU

pytestmark = pytest.mark.integration


def validation_wer(kind, overrides, data, decoding):
    torch.backends.mkldnn.enabled = False  # its LSTM refuses half precision on some CPUs
    trainer = build_trainer(precision='bf16-mixed')
    decoding = decoding | {'greedy': {'use_cuda_graph_decoder': False}}  # as in a training step
    model = build_model(kind, trainer, validation_ds=data, decoding=decoding, compute_eval_loss=False, **overrides)
    return trainer.validate(model, verbose=False)[0]['val_wer']


@pytest.mark.parametrize(
    'kind, overrides', [('hat', {}), ('tdt', {'joint': {'log_softmax': True}})], ids=['hat', 'tdt']
)
def test_joint_that_gives_float32_under_autocast_is_decoded(kind, overrides, tmp_path):
    """On a GPU, autocast computes log_softmax in float32."""
    data = lhotse_set(tone_corpus.write_manifest(tmp_path / 'set.json', tone_corpus.random_texts(8, 0)), batch_size=4)
    batched = {'strategy': 'greedy_batch'}
    with_extras = batched | {'preserve_alignments': True, 'confidence_cfg': {'preserve_frame_confidence': True}}
    with ranks_on(SIMULATED_GPU):
        rates = [run_ranks(1, validation_wer, kind, overrides, data, one)[0] for one in (batched, with_extras)]
        # These two decode the same labels, and store no float32 scores.
        expected = run_ranks(1, validation_wer, kind, {}, data, {'strategy': 'greedy'} if kind == 'hat' else batched)
    assert rates == expected * 2
