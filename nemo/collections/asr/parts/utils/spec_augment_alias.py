# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Makes ``model.spec_augment = module`` work. That is the config's key; the forward reads ``spec_augmentation``."""

from typing import Any

import torch
from omegaconf import open_dict

from nemo.utils import logging

__all__ = ['use_assigned_spec_augment']


def use_assigned_spec_augment(model: Any, module: object) -> None:
    """Has the forward apply the module, and a saved model record it. None turns the augmentation off."""
    is_assignable = hasattr(model, 'spec_augmentation') and (module is None or isinstance(module, torch.nn.Module))
    if not is_assignable or model.spec_augmentation is module:
        return
    if any(not getattr(model, name).__module__.startswith('nemo.') for name in ('forward', 'training_step')):
        logging.warning(
            f"{type(model).__name__} has its own forward or training_step, so `spec_augment` is left to that code. "
            "NeMo's forward applies `spec_augmentation`."
        )
        return
    model.spec_augmentation = module
    if module is None or getattr(module, '_cfg', None) is not None:
        with open_dict(model.cfg):
            model.cfg.spec_augment = getattr(module, '_cfg', None)
        model.cfg = model.cfg  # which also updates the hyperparameters that a checkpoint holds
