# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The size that a schedule should assume for a data set whose ranks don't get equal shares."""

from typing import Any

from torch.utils.data import ChainDataset


def padded_length(dataset: Any) -> int:
    """The length if every rank had as many tar shards as the fullest. An epoch lasts as long as that one does."""
    if isinstance(dataset, ChainDataset):
        parts: list[Any] = list(dataset.datasets)
        return len(dataset) + sum(padded_length(part) - len(part) for part in parts)
    tarred = getattr(dataset, 'wrapped_dataset', dataset)
    stages = getattr(getattr(tarred, '_dataset', None), 'pipeline', None) or [None]
    return round(len(dataset) * float(getattr(stages[0], 'imbalance', 1)))
