# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Training epochs that end where the data does, at the same step on all ranks."""

from contextlib import ExitStack, nullcontext
from math import ceil, inf
from typing import Any

import torch
from lightning.fabric.utilities.data import has_iterable_dataset, sized_len
from lightning.pytorch.loops.fetchers import _DataFetcher, _PrefetchDataFetcher
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from torch.nn.modules.batchnorm import _BatchNorm
from typing_extensions import override

from nemo.collections.asr.data.tarred_sets import tarred_sets
from nemo.collections.asr.parts.distributed.agreed_batches import (
    AgreedBatches,
    StatesBeforeReadingAhead,
    numbers_by_rank,
)
from nemo.collections.asr.parts.distributed.idle_step import contributing_nothing
from nemo.collections.asr.parts.utils.epoch_length import user_set_no_limit
from nemo.collections.common.data.lhotse.pipeline import repeats, sampler_of
from nemo.core.utils.trainer_parts import mixed_in
from nemo.utils import logging


class AgreedEpochs(_TrainingEpochLoop):
    """Lightning plans an epoch from the loader's length or the batch limit. The data may end before or after that.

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
        if not isinstance(data_fetcher, _PrefetchDataFetcher) or all(map(_repeats, loaders)):
            return
        if self._agree_on_plan(data_fetcher) and all(map(has_exact_length, loaders)):
            return
        # A resumed epoch reads its data from the start again, and only the plan tells how much of it is left.
        if all(map(tarred_sets, loaders)) and not self.batch_progress.current.ready:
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


def _repeats(loader: object) -> bool:
    sampler = sampler_of(loader)
    if sampler is not None:
        return repeats(sampler)
    return bool(getattr(getattr(loader, 'dataset', None), 'infinity_mode', False))


def has_exact_length(loader: object) -> bool:
    """Whether it gives as many batches as its length says. An iterable data set's is an estimate."""
    return sized_len(loader) is not None and not has_iterable_dataset(loader)


def _share_batch_statistics(model: torch.nn.Module, source: int) -> None:
    norms = [module for module in model.modules() if isinstance(module, _BatchNorm)]
    for buffer in (
        buffer for norm in norms if not isinstance(norm, torch.nn.SyncBatchNorm) for buffer in norm.buffers()
    ):
        torch.distributed.broadcast(buffer, source)
