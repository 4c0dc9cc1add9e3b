# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""An epoch's metrics from step outputs that hold text."""

from typing import Any

import torch
from kaldialign import edit_distance
from torchmetrics.functional.text import sacre_bleu_score

from nemo.core.loops.evaluation.batch_loss import weighted_mean

__all__ = ['text_metrics']


def text_metrics(outputs: list[dict[str, Any]], prefix: str) -> dict[str, Any]:
    """Loss, BLEU and WER of outputs with ``translations`` and ``ground_truths``. Empty references are left out."""
    pairs = [pair for one in outputs for pair in zip(one['translations'], one['ground_truths'], strict=True)]
    pairs = [(said, truth) for said, truth in pairs if truth.strip()]
    errors = sum(edit_distance(truth.split(), said.split())['total'] for said, truth in pairs)
    words = sum(len(truth.split()) for _, truth in pairs)
    loss = weighted_mean([one[f'{prefix}_loss'] for one in outputs])
    bleu = sacre_bleu_score([said for said, _ in pairs], [[truth] for _, truth in pairs])
    # They are logged with sync_dist, and NCCL takes no tensor from the host.
    return {
        f'{prefix}_loss': loss,
        f'{prefix}_sacreBLEU': bleu.to(loss.device),
        f'{prefix}_WER': torch.tensor(errors, device=loss.device) / words,
    }
