# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""An evaluation step that runs every hook, and so every collective in them, and counts for nothing."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.trainer.connectors.logger_connector.result import _ResultCollection
from torchmetrics import Metric

from nemo.collections.asr.parts.distributed.step_logs import pop_step_results
from nemo.collections.asr.parts.distributed.step_outputs import StepOutputs


def is_filler_step(trainer: Trainer) -> bool:
    """Whether the evaluation step under way repeats utterances that another step scores."""
    return bool(getattr(trainer._active_loop, 'is_filler_step', False))


@contextmanager
def counting_for_nothing(model: LightningModule, results: _ResultCollection) -> Iterator[None]:
    """Takes back the block's step outputs, what it logs, and its updates of the model's torchmetrics objects."""
    outputs, logged = StepOutputs(model), pop_step_results(results)
    states = [
        (metric, {name: getattr(metric, name) for name in (*metric._defaults, '_update_count')})
        for metric in model.modules()
        if isinstance(metric, Metric)
    ]
    # The block gets the copies: one that is made in inference mode could not be updated in training.
    for metric, state in states:
        for name, value in state.items():
            setattr(metric, name, value.clone() if isinstance(value, torch.Tensor) else copy.copy(value))
    yield
    outputs.replace_added([])
    pop_step_results(results)
    results.update(logged)
    for metric, state in states:
        for name, value in state.items():
            setattr(metric, name, value)
