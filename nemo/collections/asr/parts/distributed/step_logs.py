# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What evaluation steps pass to ``self.log``, reduced over the ranks once.

With ``sync_dist=True`` Lightning issues a collective for each name that a rank has logged: in every step, or whenever
a set ends. A rank with fewer batches, or with none, would issue fewer.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.trainer.connectors.logger_connector.result import (
    _Metadata,
    _ResultCollection,
    _ResultMetric,
    _Sync,
)
from typing_extensions import override


class UnsyncedResults(_ResultCollection):
    """Keeps what is logged on this rank."""

    @override
    def log(self, *args: Any, **kwargs: Any) -> None:
        super().log(*args, **{**kwargs, 'sync_dist': False})


@dataclass
class StepLog:
    """One rank's total for one name. A torchmetrics object has no value here: it syncs by itself at the end."""

    key: str
    meta: _Metadata
    value: torch.Tensor | None
    weight: int


def pop_step_results(results: _ResultCollection) -> dict[str, _ResultMetric]:
    """Removes everything that steps and batch hooks have logged."""
    keys = [key for key, metric in results.items() if '_step' in metric.meta.fx or '_batch_' in metric.meta.fx]
    return {key: results.pop(key) for key in keys}


def take_step_logs(results: _ResultCollection) -> list[StepLog]:
    """The same, and gives what they logged for the epoch."""
    logs = []
    for key, metric in pop_step_results(results).items():
        if metric.meta.on_epoch and not metric.has_reset:
            weight = int(getattr(metric, 'cumulated_batch_size', 1))
            value = metric.value / weight if metric.is_tensor else None
            logs.append(StepLog(key, replace(metric.meta, _sync=None), value, weight))
    return logs


def put_step_logs(results: _ResultCollection, logs: list[StepLog], model: LightningModule) -> None:
    """Logs all ranks' totals as if this rank had made them."""
    for log in logs:
        if log.key not in results:
            log.meta.sync = _Sync()
            results[log.key] = _ResultMetric(log.meta, is_tensor=log.value is not None)
        value: Any = model.get_submodule(log.meta.metric_attribute or '') if log.value is None else log.value
        results[log.key].to(value.device).update(value, log.weight)
    for key in dict.fromkeys(log.key for log in logs if log.value is not None):
        results[key].compute()  # or Lightning would advise sync_dist for a value that is global already
