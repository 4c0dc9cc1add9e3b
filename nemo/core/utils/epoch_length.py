# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Turns a fractional batch limit into a number, for iterable datasets."""

from collections.abc import Mapping, Sized
from math import ceil
from typing import Any

from lightning.pytorch import Trainer

from nemo.core.classes.modelPT import ModelPT
from nemo.utils import logging

__all__ = ['limit_epoch', 'user_set_no_limit']


def limit_epoch(model: ModelPT, config: Mapping[str, Any]) -> None:
    """Sets the Trainer's ``limit_train_batches``, a fraction until now, from the size of the model's training set."""
    trainer, dataset = model._trainer, model._train_dl.dataset
    if not isinstance(dataset, Sized):
        if not config.get('force_finite', False):
            logging.warning(
                "The training loader has no length, and tarred Lhotse data repeats for ever. To have epochs, and so "
                "validation and checkpoints, set trainer.limit_train_batches or val_check_interval to an integer."
            )
        return
    fraction = trainer.limit_train_batches
    trainer.limit_train_batches = int(fraction * ceil(len(dataset) / model.world_size / config['batch_size']))
    # Replicated shards give each rank all the data, and then only the limit makes an epoch one pass.
    is_split = model.world_size == 1 or config.get('tarred_shard_strategy', 'scatter') == 'scatter'
    trainer._estimated_epoch = trainer.limit_train_batches if fraction == 1 and is_split else None


def user_set_no_limit(trainer: Trainer) -> bool:
    """Whether ``limit_train_batches`` is the default, or only an estimate of the whole epoch."""
    limit = trainer.limit_train_batches
    return bool(limit == (1.0 if isinstance(limit, float) else getattr(trainer, '_estimated_epoch', None)))
