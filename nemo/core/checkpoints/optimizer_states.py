# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Tells whether ``save_last_n_optim_states`` can take effect."""

import inspect
from typing import TYPE_CHECKING

from lightning.pytorch import Trainer

from nemo.utils import logging

if TYPE_CHECKING:
    from nemo.utils.callbacks import NeMoModelCheckpoint

__all__ = ['check_optimizer_state_limit']


def check_optimizer_state_limit(callback: 'NeMoModelCheckpoint', trainer: Trainer) -> None:
    """Turns the limit off, with a warning, if the strategy can't load a checkpoint without its optimizer states."""
    from nemo.utils.callbacks import NeMoModelCheckpoint  # which imports this module

    has_own_way = type(callback)._drop_optimizer_states is not NeMoModelCheckpoint._drop_optimizer_states
    if callback.save_last_n_optim_states < 0 or has_own_way:
        return
    try:
        inspect.signature(trainer.strategy.load_checkpoint).bind_partial(load_optimizer_states=False)
    except TypeError:
        logging.warning(
            f"save_last_n_optim_states={callback.save_last_n_optim_states} has no effect with "
            f"{type(trainer.strategy).__name__}: it needs a strategy for distributed checkpoints. Every checkpoint "
            "keeps its optimizer states. To use less disk, lower save_top_k."
        )
        callback.save_last_n_optim_states = -1
