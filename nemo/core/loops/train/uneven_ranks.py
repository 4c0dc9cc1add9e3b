# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Training epochs that end where the data does, at the same step on all ranks.

Every step's gradient reduction is a collective, so each rank takes as many steps as the one with the most batches.
A rank that has run out takes filler steps, which join every collective and change nothing.
"""

import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from math import ceil, inf
from typing import Any

import torch
from lightning.fabric.utilities.data import has_iterable_dataset, sized_len
from lightning.pytorch import Trainer
from lightning.pytorch.loops.fetchers import _DataFetcher, _PrefetchDataFetcher
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from lightning.pytorch.utilities import CombinedLoader
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.hooks import RemovableHandle
from typing_extensions import override

from nemo.collections.common.data.lhotse.sampler_graph import repeats, sampler_of
from nemo.collections.common.data.tarred_sets import tarred_sets
from nemo.core.loops.collectives import numbers_by_rank, ranks_can_work_alone
from nemo.core.loops.install import mixed_in
from nemo.core.utils.epoch_length import user_set_no_limit
from nemo.utils import logging, logging_mode

__all__ = [
    'AgreedBatches',
    'AgreedEpochs',
    'StatesBeforeReadingAhead',
    'contributing_nothing',
    'has_exact_length',
    'repeats_for_ever',
]


class StatesBeforeReadingAhead(CombinedLoader):
    """Has a checkpoint hold the loaders' ``state_dict`` as of the last step, or a resumed job would lose a batch."""

    _states_before_reading_ahead: bytes | None

    @override
    def _state_dicts(self) -> list[dict[str, Any]]:
        if self._states_before_reading_ahead is not None:
            return list(pickle.loads(self._states_before_reading_ahead))
        logging.warning(
            "The training loader's state_dict could not be taken and pickled between steps. This checkpoint has its "
            "present state, so a job that resumes from it in mid-epoch may miss one batch.",
            mode=logging_mode.ONCE,
        )
        return super()._state_dicts()


def _pickled_states(loaders: CombinedLoader) -> bytes | None:
    """A snapshot of the loaders' states, or None if they can't give one now. Pickling is quicker than a deep copy."""
    try:
        return pickle.dumps(CombinedLoader._state_dicts(loaders))
    except Exception:  # Lightning asks only for a checkpoint, so the error is raised if one is saved
        return None


class AgreedBatches:
    """Stands in for Lightning's fetcher, and reads one batch ahead of it.

    Each step's gradient reduction needs all ranks, and the last step of an epoch has to be known as such before it
    runs, to end an accumulation. So before each step the ranks tell one another whether they have a batch for the
    next. A rank that has none repeats an old one, whose step must then be made to count for nothing.
    """

    def __init__(self, fetcher: Iterator[Any], trainer: Trainer) -> None:
        self._fetcher, self._trainer = fetcher, trainer
        self._read_ahead()
        self._spare = self._ahead
        self.first_rank_with_data = next((rank for rank, has in enumerate(self._ranks_with_data) if has), None)
        if not self.done and not all(self._ranks_with_data):
            from_other_rank = trainer.strategy.broadcast(self._ahead, src=self.first_rank_with_data or 0)
            self._spare = self._ahead or from_other_rank

    @property
    def next_is_filler(self) -> bool:
        """Whether this rank is out of batches, while another has some."""
        return self._ahead is None and not self.done

    def resume_with(self, last_batch: Any) -> None:
        """Takes the batch with which this rank ran out of data in an earlier job, if it did. All ranks must call."""
        self._spare = last_batch or self._spare
        if self.first_rank_with_data and numbers_by_rank(last_batch is not None, self._trainer)[0]:
            self.first_rank_with_data = 0

    def __next__(self) -> Any:
        if self.done:
            raise StopIteration
        self._spare = self._ahead or self._spare
        self._read_ahead()
        return self._spare

    def _read_ahead(self) -> None:
        if (loaders := self._trainer.fit_loop._combined_loader) is not None:
            vars(loaders)['_states_before_reading_ahead'] = _pickled_states(loaders)
        self._ahead = self._next_own()
        self._ranks_with_data = numbers_by_rank(self._ahead is not None, self._trainer)
        self.done = not any(self._ranks_with_data)
        if not (self.done or all(self._ranks_with_data) or ranks_can_work_alone(self._trainer)):
            self.done = True
            logging.warning(
                "A rank has run out of data, and with a sharded model the epoch has to end there. Give the ranks "
                "equal shares, or the rest is not trained on.",
                mode=logging_mode.ONCE,
            )

    def _next_own(self) -> Any:
        while True:
            fetched = next(self._fetcher, None)
            # Lightning skips the step for a batch that is None, which one rank must not do alone.
            if fetched is None or fetched[0] is not None or self._trainer.world_size == 1:
                return fetched


@contextmanager
def contributing_nothing(model: torch.nn.Module) -> Iterator[None]:
    """Forward and backward passes in the block add no gradient, and nothing to BatchNorm's statistics."""
    with ExitStack() as undo:
        for parameter in model.parameters():
            if parameter.is_floating_point():
                undo.enter_context(_zero_gradient(parameter))
        for module in model.modules():
            if isinstance(module, torch.nn.SyncBatchNorm):
                _withhold_input(module, undo)
            elif isinstance(module, _BatchNorm) and module.track_running_stats:
                module.track_running_stats = False
                undo.callback(setattr, module, 'track_running_stats', True)
        yield


def _zero_gradient(parameter: torch.nn.Parameter) -> RemovableHandle:
    # Multiplying the loss by zero would let an infinity through as NaN. A frozen weight may thaw before the step.
    trainable, parameter.requires_grad = parameter.requires_grad, True
    handle: RemovableHandle = parameter.register_hook(lambda grad: None if grad is None else torch.zeros_like(grad))
    parameter.requires_grad = trainable
    return handle


def _withhold_input(module: torch.nn.SyncBatchNorm, undo: ExitStack) -> None:
    """The other ranks normalise with this one's statistics too, unless it comes with an empty batch."""
    inputs: list[torch.Tensor] = []

    def withhold(_: torch.nn.Module, args: tuple[torch.Tensor]) -> torch.Tensor:
        inputs.append(args[0])
        # For an empty batch torch sends zeros of the input's dtype, and for any other, statistics of this one.
        return args[0][:0].to(torch.promote_types(args[0].dtype, torch.float32))

    def pass_on(_: torch.nn.Module, args: Any, output: torch.Tensor) -> torch.Tensor:
        return torch.cat([output.to(inputs[-1].dtype), inputs.pop()])  # keeps its backward, and that collective

    undo.enter_context(module.register_forward_pre_hook(withhold))
    undo.enter_context(module.register_forward_hook(pass_on))


class AgreedEpochs(_TrainingEpochLoop):
    """An epoch loop that runs until every rank is out of batches.

    Lightning plans an epoch from the loader's length or the batch limit. The data may end before or after that.
    Loaders that repeat, and those whose length is exact and the same everywhere, run as they would without this.
    """

    _batches: AgreedBatches | None = None

    @override
    def run(self, data_fetcher: _DataFetcher) -> None:
        try:
            with ExitStack() as self._for_the_epoch:
                super().run(data_fetcher)
        finally:
            self._batches = None

    @override
    def on_run_start(self, data_fetcher: _DataFetcher) -> None:
        super().on_run_start(data_fetcher)
        loaders = data_fetcher.combined_loader.flattened
        if not isinstance(data_fetcher, _PrefetchDataFetcher) or all(map(repeats_for_ever, loaders)):
            return
        if self._agree_on_plan(data_fetcher) and all(map(has_exact_length, loaders)):
            return
        # If a resumed epoch reads its data from the start again, only the plan tells how much of it is left.
        ends_with_data = not self.batch_progress.current.ready or getattr(self, 'is_at_exact_position', False)
        if all(map(tarred_sets, loaders)) and ends_with_data:
            self._read_past_length(data_fetcher)
        saved_at_its_end = self.restarting and self.batch_progress.is_last_batch
        self._batches = AgreedBatches(iter(()) if saved_at_its_end else data_fetcher, self.trainer)
        self._for_the_epoch.enter_context(mixed_in(data_fetcher.combined_loader, StatesBeforeReadingAhead))
        if self._batches.first_rank_with_data is None and not self.restarting:
            logging.warning("No rank has a training batch. Check train_ds: its manifest, durations and drop_last.")
            self.trainer.fit_loop.max_batches = 0  # or a run that is limited by max_steps would never end

    @override
    def advance(self, data_fetcher: _DataFetcher) -> None:
        batches: Any = self._batches
        if batches is None:
            return super().advance(data_fetcher)
        model = self.trainer.lightning_module
        with contributing_nothing(model) if batches.next_is_filler else nullcontext():
            super().advance(batches)
        if batches.first_rank_with_data:
            # DDP gives everyone rank 0's statistics, and those are saved. Without any data they would never move.
            _share_batch_statistics(model, batches.first_rank_with_data)

    @override
    def _num_ready_batches_reached(self) -> bool:
        if self._batches is None:
            return super()._num_ready_batches_reached()
        return self.batch_progress.is_last_batch

    @override
    def _should_check_val_fx(self, data_fetcher: _DataFetcher) -> bool:
        trainer, due = self.trainer, super()._should_check_val_fx(data_fetcher)
        if self._batches is None or not self._should_check_val_epoch():
            return due
        at_end = self.batch_progress.is_last_batch
        if isinstance(trainer.val_check_interval, float) and trainer.val_check_interval == 1:
            return (
                at_end or self._stops_at_a_planned_end() or (trainer.should_stop and trainer.fit_loop._can_stop_early)
            )
        if due or not at_end or trainer.check_val_every_n_epoch is None:
            return due
        # Make up for a validation that the epoch ended before.
        taken, interval = self.batch_idx + 1, trainer.val_check_batch
        return bool(taken < interval or (taken // interval + 1) * interval <= trainer.num_training_batches < inf)

    def _stops_at_a_planned_end(self) -> bool:
        """Whether max_steps, now reached, is a whole number of planned epochs. The real ones may be longer."""
        planned = self.trainer.val_check_batch / self.trainer.accumulate_grad_batches
        return self.global_step == self.max_steps and planned < inf and self.max_steps % ceil(planned) == 0

    def _agree_on_plan(self, data_fetcher: _DataFetcher) -> bool:
        """Takes the longest of the ranks' plans, and says whether they were the same anyway."""
        trainer, lengths = self.trainer, numbers_by_rank(data_fetcher.length or 0, self.trainer)
        if len(set(lengths)) == 1:
            return True
        trainer.fit_loop.max_batches = max(lengths)
        if isinstance(trainer.val_check_interval, float):
            trainer.val_check_batch = max(1, int(max(lengths) * trainer.val_check_interval))
        return False

    def _read_past_length(self, data_fetcher: _DataFetcher) -> None:
        limit = self.trainer.limit_train_batches
        if user_set_no_limit(self.trainer):
            data_fetcher.length = None
        elif isinstance(limit, int):
            data_fetcher.length = limit


def repeats_for_ever(loader: object) -> bool:
    """Whether a loader starts its data again by itself, so that only the Trainer ends an epoch."""
    sampler = sampler_of(loader)
    if sampler is not None:
        return repeats(sampler)
    return bool(getattr(getattr(loader, 'dataset', None), 'infinity_mode', False))


def has_exact_length(loader: object) -> bool:
    """Whether a loader gives as many batches as its length says. An iterable dataset's is an estimate."""
    return sized_len(loader) is not None and not has_iterable_dataset(loader)


def _share_batch_statistics(model: torch.nn.Module, source: int) -> None:
    norms = [module for module in model.modules() if isinstance(module, _BatchNorm)]
    for buffer in (
        buffer for norm in norms if not isinstance(norm, torch.nn.SyncBatchNorm) for buffer in norm.buffers()
    ):
        torch.distributed.broadcast(buffer, source)
