# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""WER of a batch that is decoded in pieces, as the fused transducer joint does it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors

from nemo.collections.asr.parts.submodules.rnnt_greedy_decoding import GreedyBatchedRNNTInfer, GreedyBatchedTDTInfer
from nemo.collections.asr.parts.utils.rnnt_utils import Hypothesis

if TYPE_CHECKING:
    from nemo.collections.asr.modules.rnnt import RNNTJoint

__all__ = ['SubBatchWER']


class SubBatchWER:
    """Sums the errors and words of one batch's sub-batches, and meets the other ranks at most once.

    Collectives are paired across ranks by their order alone. Batch sizes may differ between ranks, and with them the
    number of sub-batches, so nothing that runs per sub-batch may issue one: the rank with more would wait for ever.

    Args:
        joint: Its ``wer`` metric decodes and scores a sub-batch, and computes the rate, the errors and the words.
        keep_hypotheses: Whether to collect the decoded hypotheses in ``hypotheses``, which is None otherwise.
    """

    def __init__(self, joint: 'RNNTJoint', keep_hypotheses: bool = False) -> None:
        self._joint = joint
        self._training = joint.training
        self._metric = joint.wer
        self._counts: list[torch.Tensor] = []
        self.hypotheses: list[Hypothesis] | None = [] if keep_hypotheses else None
        self.takes_whole_batch = _is_batched_greedy(self._metric)

    def update(self, **sub_batch: torch.Tensor) -> None:
        """Scores one sub-batch on this rank alone, and leaves the metric reset. Takes the metric's own arguments."""
        # WER.update replaces its counts instead of adding to them, so the running totals have to live here.
        try:
            with _without_sync(self._metric):
                self._metric.update(**sub_batch)
                if self.hypotheses is not None:
                    self.hypotheses.extend(self._metric.get_hypotheses())
                _, *counts = self._metric.compute()
            self._counts.append(torch.stack([torch.as_tensor(count, device=self._metric.device) for count in counts]))
        except BaseException:
            # A decoder that raises leaves the joint in evaluation mode, and this rank alone would then start to sync.
            self._joint.train(self._training)
            raise
        finally:
            self._metric.reset()
            # After tiles, decoding is the first to cast the joint's weights. An older torch would reuse those casts,
            # which have no gradient, in a later call of the same step.
            torch.clear_autocast_cache()

    def update_whole(
        self, encoded: torch.Tensor, lengths: torch.Tensor, targets: torch.Tensor, target_lengths: torch.Tensor
    ) -> None:
        """Scores a [batch, frames, hidden] encoder output at once, for a decoder that ``takes_whole_batch``."""
        encoded = encoded.detach().transpose(1, 2)
        self.update(predictions=encoded, predictions_lengths=lengths, targets=targets, targets_lengths=target_lengths)

    def compute(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Gives total errors over total words, then the two totals.

        In evaluation mode the totals are over all ranks, if the metric itself would sync, and every rank must call.
        """
        metric, totals = self._metric, torch.stack(self._counts).sum(dim=0)
        if not self._training and metric._to_sync and metric.distributed_available_fn():
            gather = metric.dist_sync_fn or gather_all_tensors
            totals = torch.stack(gather(totals, group=metric.process_group)).sum(dim=0)
        errors, words = totals
        return errors / words, errors, words


def _is_batched_greedy(metric: Metric) -> bool:
    """Whether sub-batches would only slow the decoder down: it needs little memory, and no result depends on them."""
    decoder = getattr(getattr(metric, 'decoding', None), 'decoding', None)
    # Not subclasses: the multi-blank one skips frames by what the whole batch emits. Alignments hold logits.
    is_greedy = type(decoder) in (GreedyBatchedRNNTInfer, GreedyBatchedTDTInfer)
    return is_greedy and not getattr(decoder, 'preserve_alignments', False)


@contextmanager
def _without_sync(metric: Metric) -> Iterator[None]:
    # torchmetrics reads sync_on_compute only in the constructor; this is the switch that compute() obeys.
    previous, metric._to_sync = metric._to_sync, False
    try:
        yield
    finally:
        metric._to_sync = previous
