# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.runs import run_trainer
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def losses_by_batch_size(kind, action, data, sizes, **config):
    key = 'test_ds' if action == 'test' else 'validation_ds'
    runs = [run_trainer(kind, action, **{key: data | {'batch_size': size}}, **config) for size in sizes]
    return [{name: value for name, value in run.metrics.items() if 'loss' in name} for run in runs]


CASES = {
    'ctc': ('ctc', {}),
    'ctc-mean_volume': ('ctc', {'ctc_reduction': 'mean_volume'}),
    'ctc-mean': ('ctc', {'ctc_reduction': 'mean'}),
    'interctc': ('interctc', {'ctc_reduction': 'mean_volume'}),
    'fused-mean_volume': ('rnnt', {'rnnt_reduction': 'mean_volume'}),
    'unfused': ('rnnt', {'joint': {'fuse_loss_wer': False}}),
    'hybrid-mixed': ('hybrid', {'rnnt_reduction': 'mean_volume', 'aux_ctc': {'ctc_reduction': 'mean_batch'}}),
    'canary': ('canary', {}),
    'label': ('label', {}),
    'frame': ('frame', {}),
    'sortformer': ('sortformer', {}),
    'ssl': ('ssl', {}),
}


@pytest.mark.parametrize('case', CASES)
def test_loss_is_that_of_the_set_as_one_batch(corpus, case):
    kind, config = CASES[case]
    layout = {'frame': corpus.frames, 'sortformer': corpus.speakers, 'canary': corpus.lhotse}.get(kind, corpus.plain)
    # A speaker model repeats short clips up to the batch's longest, which changes their loss.
    data = layout([row | {'duration': 0.2} for row in corpus.rows[:13]] if kind == 'label' else 13)
    [(whole, in_pieces)] = run_ranks(1, losses_by_batch_size, kind, 'validate', data, [13, 4], **config)
    assert 'val_loss' in whole
    assert in_pieces == pytest.approx(whole, rel=1e-4), 'the loss depends on the batch size'


def test_weights_travel_between_ranks(corpus):
    """Lhotse gives the two ranks batches of 12 and 2."""
    config = {'ctc_reduction': 'mean_volume'}
    [[whole]] = run_ranks(1, losses_by_batch_size, 'ctc', 'test', corpus.lhotse(14), [14], **config)
    assert (
        run_ranks(2, losses_by_batch_size, 'ctc', 'test', corpus.lhotse(14), [12], **config)
        == [[pytest.approx(whole, rel=1e-4)]] * 2
    )


def test_summed_loss_stays_a_mean_of_batch_sums(corpus):
    [(whole, halves)] = run_ranks(
        1, losses_by_batch_size, 'ctc', 'validate', corpus.plain(13), [13, 12], ctc_reduction='sum'
    )
    assert halves['val_loss'] == pytest.approx(whole['val_loss'] / 2, rel=1e-4)
