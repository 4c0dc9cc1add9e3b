# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.layouts import fingerprint
from tests.collections.asr.ranks.runs import run_trainer
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def guessing_from_the_audio(base):
    """An untrained model gives every utterance one class, and then any weighting has the same macro accuracy."""

    class Guessing(base):
        def forward(self, input_signal, input_signal_length):
            output = super().forward(input_signal=input_signal, input_signal_length=input_signal_length)
            logits = output[0] if isinstance(output, tuple) else output
            for row, samples in zip(logits, input_signal.cpu(), strict=True):
                row[..., fingerprint(samples) % 2] += 100
            return output

    return Guessing


def macro_accuracy_by_batch_size(kind, data):
    sets = [data | {'batch_size': size} for size in (24, 5)]
    runs = [run_trainer(kind, 'validate', subclass=guessing_from_the_audio, validation_ds=one) for one in sets]
    return [run.metrics['val_acc_macro'] for run in runs]


@pytest.mark.parametrize('kind', ['label', 'frame'])
def test_macro_accuracy_counts_each_batch_once(corpus, kind):
    data = corpus.frames(24) if kind == 'frame' else corpus.plain(24)
    [(in_one_batch, in_five)] = run_ranks(1, macro_accuracy_by_batch_size, kind, data)
    assert 0 < in_one_batch < 1
    assert in_five == pytest.approx(in_one_batch), 'macro accuracy depends on the batch size'
