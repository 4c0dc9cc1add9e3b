# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Has the ranks read every tar shard, in a Trainer whose ranks needn't have the same number of batches."""

from math import ceil
from typing import Any

from lightning.pytorch.loops.fetchers import _DataFetcher
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from lightning.pytorch.trainer.connectors.data_connector import _DataConnector
from lightning.pytorch.trainer.states import RunningStage
from typing_extensions import override

from nemo.collections.common.data.shard_shares import shard_lists
from nemo.core.loops.collectives import evaluates_apart, ranks_can_work_alone
from nemo.utils import logging, logging_mode

__all__ = ['ReadAllShards', 'ReportShortSchedule']


_TOLERATED_OVERRUN = 1.02


class ReadAllShards(_DataConnector):
    """Turns the left-over shards on. In any other loop that uses the same dataset, uneven ranks would hang."""

    @override
    def _prepare_dataloader(self, dataloader: object, shuffle: bool, mode: RunningStage) -> object:
        training = mode == RunningStage.TRAINING
        if (ranks_can_work_alone if training else evaluates_apart)(self.trainer):
            for shards in shard_lists(getattr(dataloader, 'dataset', None)):
                shards.take_all()
                if training and shards.imbalance > 1:
                    logging.warning(
                        f"{self.trainer.world_size} ranks share {len(shards.all_shards)} shards, so some are idle for "
                        "part of each epoch. A multiple of the number of ranks avoids that.",
                        mode=logging_mode.ONCE,
                    )
        return super()._prepare_dataloader(dataloader, shuffle, mode)


class ReportShortSchedule(_TrainingEpochLoop):
    """Warns after the first epoch if the learning rate schedule, which assumes shards of one size, is too short."""

    @override
    def run(self, data_fetcher: _DataFetcher) -> None:
        super().run(data_fetcher)
        trainer: Any = self.trainer
        loaders = data_fetcher.combined_loader.flattened
        is_tarred = any(list(shard_lists(getattr(loader, 'dataset', None))) for loader in loaders)
        if trainer.current_epoch > 0 or trainer.max_steps >= 0 or not is_tarred:
            return
        steps = trainer.max_epochs * ceil((self.batch_idx + 1) / trainer.accumulate_grad_batches)
        for config in trainer.lr_scheduler_configs:
            planned = getattr(config.scheduler, 'max_steps', None)
            if planned and steps > planned * _TOLERATED_OVERRUN:
                logging.warning(
                    f"The learning rate schedule will end after {planned} steps, and this run after about {steps}. "
                    "Set optim.sched.max_steps to that number, or make the shards equal in size."
                )
