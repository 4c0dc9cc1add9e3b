# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Validation and testing in which ranks meet only at the start and at the end.

Collectives pair up across ranks by their order alone, and ranks may have different numbers of batches, or none. So
nothing that happens once a batch may issue one: not a metric, and not ``self.log`` with ``sync_dist=True``. Steps
score their own batch. At the end every rank receives every step's outputs and logged values, so that
``multi_validation_epoch_end`` sees the list that one process would have made.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.loops.evaluation_loop import _EvaluationLoop
from lightning.pytorch.trainer.connectors.logger_connector.result import (
    _Metadata,
    _ResultCollection,
    _ResultMetric,
    _Sync,
)
from omegaconf import ListConfig
from torch.nn.parallel import DistributedDataParallel
from typing_extensions import override

from nemo.core.loops.collectives import evaluates_apart, gather
from nemo.core.loops.evaluation.outputs import Entry, StepOutputs, count_utterances, outputs_added
from nemo.core.loops.install import mixed_in
from nemo.core.loops.local_metrics import metrics_on_this_rank
from nemo.utils import logging

__all__ = [
    'EvaluationSets',
    'GatheredEvaluation',
    'StepLog',
    'UnsyncedResults',
    'pop_step_results',
    'put_step_logs',
    'take_step_logs',
]


class UnsyncedResults(_ResultCollection):
    """Lightning's store of logged values, without the collective that ``sync_dist`` issues for each name."""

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
    """Removes what steps and batch hooks have logged, and returns its totals for the epoch."""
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


class EvaluationSets:
    """The validation or test sets of the run that the model's Trainer is in."""

    def __init__(self, model: Any, count: int, from_config: bool) -> None:
        self._model, self._count, self._from_config = model, count, from_config
        self._split, self._short = ('test', 'test') if model.trainer.testing else ('validation', 'val')

    def name_unnamed(self) -> None:
        """Gives loaders that came without a config the prefixes and main set that a config without names gets."""
        names, main = f'_{self._split}_names', f'_{self._short}_dl_idx'
        if self._count > max(1, len(getattr(self._model, names, None) or ())):
            setattr(self._model, names, [f'{self._short}_{index}_' for index in range(self._count)])
            setattr(self._model, main, getattr(self._model, main, 0))

    def log_counts(self, what: str, utterances: list[int]) -> None:
        """Logs ``val_<what>`` or ``test_<what>``, named for several sets as their other metrics are."""
        name, main = f'{self._short}_{what}', 0
        sizes = {}
        if self._count > 1:
            prefix = getattr(self._model, f'get_{self._split}_dataloader_prefix')
            sizes = {prefix(index) + name: size for index, size in enumerate(utterances)}
            main = getattr(self._model, f'_{self._short}_dl_idx', 0)
        if 0 <= main < self._count:
            sizes[name] = utterances[main]
        outer_hook, self._model._current_fx_name = self._model._current_fx_name, f'on_{self._split}_epoch_end'
        try:
            self._model.log_dict({name: float(size) for name, size in sizes.items()}, sync_dist=True, reduce_fx='max')
        finally:
            self._model._current_fx_name = outer_hook

    def warn_of_empty(self, index: int) -> None:
        """Says which set has no metrics, and what to look at."""
        logging.warning(
            f"The {self._split} set {self._describe(index)} gave no batch on any rank, so it has no metrics. Check "
            f"that it has utterances, and that min_duration, max_duration and drop_last of {self._split}_ds keep some."
        )

    def _describe(self, index: int) -> str:
        config = self._model.cfg.get(f'{self._split}_ds') if self._from_config else None
        source = config and (config.get('manifest_filepath') or config.get('cuts_path'))
        if isinstance(source, ListConfig) and len(source) == self._count:
            source = source[index]
        names = getattr(self._model, f'_{self._split}_names', None) or ()
        if not source and self._from_config and index < len(names):
            source = names[index].rstrip('_')
        return f"{index + 1} of {self._count}" + (f" ({source})" if source else "")


@dataclass
class _Step:
    dataloader_idx: int
    batch_idx: int
    utterances: int
    outputs: list[Entry]


class GatheredEvaluation(_EvaluationLoop):
    """An evaluation loop that gathers the ranks' steps at its end.

    In lockstep, as with a sharded model, steps keep syncing, and only the utterances are counted over all ranks.
    """

    _any_rank_has_batches = False
    is_filler_step = False  # a part that pads sets it

    @property
    def _apart(self) -> bool:
        return self.trainer.world_size > 1 and evaluates_apart(self.trainer)

    @property
    def _sets(self) -> EvaluationSets:
        model = self.trainer.lightning_module
        return EvaluationSets(model, self.num_dataloaders, from_config=self._data_source.instance is model)

    @property
    @override
    def skip(self) -> bool:
        """A rank without batches takes part too, unless all are without."""
        return not (self._max_batches and self._any_rank_has_batches)

    @override
    def setup_data(self) -> None:
        model, loaders = self.trainer.lightning_module, self._combined_loader
        allowed = model.allow_zero_length_dataloader_with_multiple_devices
        model.allow_zero_length_dataloader_with_multiple_devices = allowed or self._apart
        try:
            super().setup_data()
        finally:
            model.allow_zero_length_dataloader_with_multiple_devices = allowed
        if self._combined_loader is not loaders or not self._any_rank_has_batches:
            self._any_rank_has_batches = any(gather(any(self._max_batches), self.trainer))
        if self._any_rank_has_batches and self._max_batches and not any(self._max_batches):
            self._max_batches[0] = 1  # ModelCheckpoint picks its moment by whether any batch is planned
        if self._combined_loader is not loaders and not self._any_rank_has_batches:
            for index in range(self.num_dataloaders):
                self._sets.warn_of_empty(index)

    @override
    def run(self) -> Any:
        with ExitStack() as self._during_steps:
            return super().run()

    @override
    def on_run_start(self) -> None:
        model = self.trainer.lightning_module
        self._sets.name_unnamed()
        StepOutputs.shape_for(model, self.num_dataloaders if self._is_sequential else 1)
        super().on_run_start()
        self._outputs = StepOutputs(model)
        self._steps: list[_Step] = []
        if self._apart:
            self._during_steps.enter_context(_own_buffers_kept(self.trainer.strategy.model, model))
            _share_rank_zeros_buffers(self.trainer.strategy.model)
            self._during_steps.enter_context(metrics_on_this_rank(model))
            self._during_steps.enter_context(mixed_in(self._results, UnsyncedResults))

    @override
    def _evaluation_step(self, batch: Any, batch_idx: int, dataloader_idx: int, *args: Any) -> None:
        with outputs_added(self.trainer.lightning_module) as outputs:
            super()._evaluation_step(batch, batch_idx, dataloader_idx, *args)
        if not self.is_filler_step:
            self._steps.append(_Step(dataloader_idx, batch_idx, count_utterances(batch), outputs))

    @override
    def _store_dataloader_outputs(self) -> None:
        """Lightning finishes a set's logged values when this rank leaves the set. They are complete only later."""
        if not self._apart:
            super()._store_dataloader_outputs()

    @override
    def on_run_end(self) -> Any:
        self._during_steps.close()
        steps = self._gather_steps() if self._apart else self._steps
        self._utterances = [0] * self.num_dataloaders
        for step in steps:
            self._utterances[step.dataloader_idx] += step.utterances
        if not self._apart:
            self._utterances = [sum(by_rank) for by_rank in zip(*gather(self._utterances, self.trainer), strict=True)]
        self._outputs.replace_added([entry for step in steps for entry in step.outputs])

        model: Any = self.trainer.lightning_module
        sets = range(self.num_dataloaders if self._is_sequential else 1)
        outer = model._empty_evaluation_sets  # a callback may start one evaluation inside another
        model._empty_evaluation_sets = set(sets) - {step.dataloader_idx for step in steps}
        for index in sorted(model._empty_evaluation_sets):
            self._sets.warn_of_empty(index)
        self._steps = []
        try:
            return super().on_run_end()
        finally:
            model._empty_evaluation_sets = outer
            if self._apart:
                take_step_logs(self._results)  # the next run's steps log afresh

    @override
    def _on_evaluation_epoch_end(self) -> None:
        self._sets.log_counts('utterances', self._utterances)
        super()._on_evaluation_epoch_end()

    def _gather_steps(self) -> list[_Step]:
        """Every rank's steps, in the order of one process. What they logged is merged on the way."""
        by_rank = gather((self._steps, take_step_logs(self._results)), self.trainer)
        steps = sorted((step for own, _ in by_rank for step in own), key=lambda s: (s.dataloader_idx, s.batch_idx))
        put_step_logs(self._results, [log for _, own in by_rank for log in own], self.trainer.lightning_module)
        for index in sorted({step.dataloader_idx for step in steps} or {0}):
            self._results.dataloader_idx = index if self._is_sequential and self.num_dataloaders > 1 else None
            super()._store_dataloader_outputs()
        # ModelCheckpoint goes by this, and must decide alike on all ranks.
        self._has_run = bool(steps) and not self.trainer.sanity_checking
        return steps


@contextmanager
def _own_buffers_kept(wrapper: torch.nn.Module | None, model: LightningModule) -> Iterator[None]:
    """Under manual optimisation DDP sends buffers only once, so each rank trains on with its own, as a codebook is."""
    is_sent = isinstance(wrapper, DistributedDataParallel) and not wrapper.require_forward_param_sync
    has_own = is_sent and not model.automatic_optimization and model.global_step > 0
    with torch.inference_mode(False):
        own = [(buffer, buffer.clone()) for buffer in model.buffers()] if has_own else []
    yield
    for buffer, value in own:
        buffer.detach().copy_(value)


def _share_rank_zeros_buffers(model: torch.nn.Module | None) -> None:
    """Scores with the BatchNorm statistics that get saved. DDP would send them in a first forward, if any."""
    if isinstance(model, DistributedDataParallel):
        model.require_forward_param_sync = True
        if model.will_sync_module_buffers():
            model._sync_buffers()
        model.require_forward_param_sync = False
