# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.loops.evaluation.test_weighted_losses import losses_by_batch_size
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def with_own_epoch_end(base):
    import torch

    class Custom(base):
        def multi_validation_epoch_end(self, outputs, dataloader_idx=0):
            losses = [output['val_loss'] for output in outputs]
            by_hand = (12 * losses[0] + losses[1]) / 13
            return {
                'log': {'usual_loss': torch.stack(losses).mean(), 'by_hand_loss': by_hand, 'first_loss': losses[0]}
            }

    return Custom


def test_subclass_gets_the_right_loss_whether_or_not_it_weighs_batches_itself(corpus):
    def losses(count, size, **options):
        return run_ranks(1, losses_by_batch_size, 'ctc', 'validate', corpus.plain(count), [size], **options)[0][0]

    whole, first = losses(13, 13)['val_loss'], losses(12, 12)['val_loss']
    expected = {'usual_loss': whole, 'by_hand_loss': whole, 'first_loss': first}
    assert losses(13, 12, subclass=with_own_epoch_end) == pytest.approx(expected, rel=1e-4), 'the mean is not weighted'
