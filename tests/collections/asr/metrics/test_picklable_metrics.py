# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import copy
import pickle

import pytest
import torch

from nemo.collections.asr.metrics.bleu import BLEU
from nemo.collections.asr.metrics.wer import WER
from nemo.collections.asr.parts.submodules.ctc_decoding import CTCDecoding, CTCDecodingConfig

pytestmark = pytest.mark.unit


def decoding_of(letters):
    return CTCDecoding(CTCDecodingConfig(), vocabulary=list(letters))


def decoded(metric):
    log_probs = torch.eye(3).log_softmax(-1)[None]  # the first letter, the second, and the blank
    return metric.decode(log_probs, torch.tensor([3]), None, None)[0].text


@pytest.mark.parametrize('metric_class', [WER, BLEU])
def test_pickled_metric_decodes(metric_class):
    assert decoded(pickle.loads(pickle.dumps(metric_class(decoding_of('ab'))))) == 'ab'


@pytest.mark.parametrize('metric_class', [WER, BLEU])
def test_copy_decodes_with_its_own_decoding(metric_class):
    original = metric_class(decoding_of('ab'))
    twin = copy.deepcopy(original)
    twin.decoding = decoding_of('xy')
    assert (decoded(original), decoded(twin)) == ('ab', 'xy'), "the copy decoded with the original's decoding"
