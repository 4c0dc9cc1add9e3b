# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Validation and testing in which ranks meet only at the start and at the end.

Collectives pair up across ranks by their order alone, and ranks may have different numbers of batches, or none. So
nothing that happens once a batch may issue one. Steps score their own batch. At the end every rank receives every
step's outputs, so that ``multi_validation_epoch_end`` sees the list that one process would have made.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.loops.evaluation_loop import _EvaluationLoop
from torch.nn.parallel import DistributedDataParallel
from typing_extensions import override

from nemo.collections.asr.parts.distributed.evaluation_sets import EvaluationSets
from nemo.collections.asr.parts.distributed.exchange import evaluates_apart, gather
from nemo.collections.asr.parts.distributed.local_metrics import metrics_on_this_rank
from nemo.collections.asr.parts.distributed.step_logs import UnsyncedResults, put_step_logs, take_step_logs
from nemo.collections.asr.parts.distributed.step_outputs import Entry, StepOutputs, count_utterances, outputs_added
from nemo.core.utils.trainer_parts import mixed_in


@dataclass
class _Step:
    dataloader_idx: int
    batch_idx: int
    utterances: int
    outputs: list[Entry]


class GatheredEvaluation(_EvaluationLoop):
    """In lockstep, as with a sharded model, steps keep syncing, and only the utterances are counted over all ranks."""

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
        """Every rank's steps, in the order that they were dealt in. What they logged is merged on the way."""
        by_rank = gather((self._steps, take_step_logs(self._results)), self.trainer)
        steps = sorted((step for own, _ in by_rank for step in own), key=lambda s: (s.dataloader_idx, s.batch_idx))
        put_step_logs(self._results, [log for _, own in by_rank for log in own], self.trainer.lightning_module)
        for index in sorted({step.dataloader_idx for step in steps} or {0}):
            self._results.dataloader_idx = index if self._is_sequential and self.num_dataloaders > 1 else None
            super()._store_dataloader_outputs()
        # ModelCheckpoint goes by this, and must decide alike on all ranks.
        self._has_run = bool(steps) and not self.trainer.sanity_checking
        return steps


def _share_rank_zeros_buffers(model: torch.nn.Module | None) -> None:
    """Scores with the BatchNorm statistics that get saved. DDP would send them in a first forward, if any."""
    if isinstance(model, DistributedDataParallel):
        model.require_forward_param_sync = True
        if model.will_sync_module_buffers():
            model._sync_buffers()
        model.require_forward_param_sync = False
