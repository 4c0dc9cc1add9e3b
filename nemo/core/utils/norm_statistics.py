# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Undoes what a bad batch did to BatchNorm. Its statistics change in the forward, before any gradient is known."""

import torch
from torch.nn.modules.batchnorm import _NormBase

__all__ = ['SavedStatistics']


class SavedStatistics:
    """The running statistics of a model's normalisation layers, as they are now."""

    def __init__(self, model: torch.nn.Module) -> None:
        norms = (module for module in model.modules() if isinstance(module, _NormBase))
        self._saved = [(buffer, buffer.clone()) for norm in norms for buffer in norm.buffers(recurse=False)]

    def restore(self, everything: bool) -> None:
        """Puts back all values, or only those that are no longer finite: a variance can overflow on its own."""
        for buffer, saved in self._saved:
            # Through .data, or a graph that is kept for a second backward would refuse the change.
            buffer.data.copy_(saved if everything else torch.where(buffer.isfinite(), buffer, saved))
