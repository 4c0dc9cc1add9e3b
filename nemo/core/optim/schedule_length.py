# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The length of a learning rate schedule, where the training loader has none or the ranks' shares differ."""

import math
from collections.abc import Mapping, Sized
from typing import Any

from nemo.core.utils.nested_datasets import chained_datasets, nested_datasets
from nemo.utils import logging

__all__ = ['needs_missing_length', 'padded_length', 'steps_from_batch_limit']


def needs_missing_length(scheduler_config: Mapping[str, Any], loader: Any) -> bool:
    """Whether the schedule is given in epochs, of a dataset that can't say how long one is."""
    in_epochs = scheduler_config.get('t_max_epochs') is not None
    return in_epochs and hasattr(loader, 'dataset') and not isinstance(loader.dataset, Sized)


def steps_from_batch_limit(scheduler_config: Mapping[str, Any]) -> int:
    """Takes each epoch to be ``limit_train_batches`` long.

    Raises:
        ValueError: If that or ``max_epochs`` isn't a number to count with.
    """
    epochs, batches = scheduler_config['t_max_epochs'], scheduler_config['t_limit_train_batches']
    if epochs < 0 or not isinstance(batches, int):
        raise ValueError(
            "The learning rate schedule needs the number of steps, and the training loader has no length (Lhotse's "
            "never do). Set trainer.max_steps, or set trainer.limit_train_batches to an epoch's number of batches."
        )
    steps: int = epochs * math.ceil(batches / scheduler_config['t_accumulate_grad_batches'])
    logging.info(f"The training loader has no length. The schedule takes {steps} steps, from limit_train_batches.")
    return steps


def padded_length(dataset: Any) -> int:
    """The length if every rank had as many tar shards as the fullest. An epoch lasts as long as that one does."""
    parts = [(one, _imbalance(one)) for one in nested_datasets(dataset, chained_datasets)]
    return len(dataset) + sum(round(len(one) * imbalance) - len(one) for one, imbalance in parts if imbalance != 1)


def _imbalance(dataset: object) -> float:
    """How much more of a tarred dataset, or of the one in a bucket, the fullest rank has than the average one."""
    tarred = getattr(dataset, 'wrapped_dataset', dataset)
    stages = getattr(getattr(tarred, '_dataset', None), 'pipeline', None) or [None]
    return float(getattr(stages[0], 'imbalance', 1))
