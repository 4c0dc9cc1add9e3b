# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Fits Lhotse's samplers, which split their batches among the ranks by themselves, into a multi-rank Trainer."""

from typing import Any

from lhotse.dataset.sampling.base import CutSampler
from lightning.pytorch import Trainer
from lightning.pytorch.loops.fetchers import _DataFetcher
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from lightning.pytorch.trainer.connectors.data_connector import _DataConnector
from lightning.pytorch.trainer.states import RunningStage
from torch.utils.data import DataLoader
from typing_extensions import override

from nemo.collections.common.data.lhotse.sampler_graph import StreamOrder, is_split, sampler_of

__all__ = ['KeepLhotseSamplers', 'ShuffleFirstEpochAlike', 'ShuffleLaterEpochsAlike']


class KeepLhotseSamplers(_DataConnector):
    """Keeps Lightning from splitting a Lhotse sampler a second time, with a wrapper that needs a length."""

    @override
    def _requires_distributed_sampler(self, dataloader: DataLoader[Any]) -> bool:
        sampler = dataloader.sampler
        if not isinstance(sampler, CutSampler):
            return super()._requires_distributed_sampler(dataloader)
        if self.trainer.training and super()._requires_distributed_sampler(dataloader):
            # A sampler that combines others leaves the split to them.
            split = max(getattr(sampler, 'samplers', [sampler]), key=lambda one: one.world_size)
            rank, world_size = self.trainer.global_rank, self.trainer.world_size
            if (split.rank, split.world_size) != (rank, world_size):
                raise ValueError(
                    f"The Lhotse training loader was built for rank {split.rank} of {split.world_size}, but this is "
                    f"rank {rank} of {world_size}. Build it in each rank, after model.set_trainer(trainer), or set "
                    "trainer.use_distributed_sampler=false if each rank has its own data."
                )
        return False


class ShuffleFirstEpochAlike(_DataConnector):
    """Gives all ranks rank 0's order for the first pass, which Lightning starts as soon as it has the loader."""

    @override
    def _prepare_dataloader(self, dataloader: object, shuffle: bool, mode: RunningStage) -> object:
        if mode == RunningStage.TRAINING:
            _take_rank_zeros_order(dataloader, self.trainer)
        return super()._prepare_dataloader(dataloader, shuffle, mode)


class ShuffleLaterEpochsAlike(_TrainingEpochLoop):
    """Has rank 0 draw a new order for each further pass, and gives it to all ranks."""

    @override
    def on_run_start(self, data_fetcher: _DataFetcher) -> None:
        if self.trainer.current_epoch > 0 and not self.restarting:
            for loader in data_fetcher.combined_loader.flattened:
                _take_rank_zeros_order(loader, self.trainer)
        super().on_run_start(data_fetcher)


def _take_rank_zeros_order(loader: object, trainer: Trainer) -> None:
    sampler = sampler_of(loader)
    if trainer.world_size > 1 and sampler is not None and is_split(sampler):
        trainer.strategy.broadcast(StreamOrder.draw(sampler)).impose(sampler)
