# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Has all ranks shuffle alike where a Lhotse sampler splits one training stream among them."""

from lightning.pytorch import Trainer
from lightning.pytorch.loops.fetchers import _DataFetcher
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from lightning.pytorch.trainer.connectors.data_connector import _DataConnector
from lightning.pytorch.trainer.states import RunningStage
from typing_extensions import override

from nemo.collections.common.data.lhotse.pipeline import sampler_of
from nemo.collections.common.data.lhotse.stream_order import StreamOrder, is_split


class ShuffleFirstEpochAlike(_DataConnector):
    """Lightning starts the first pass as soon as it has the loader, before any epoch does."""

    @override
    def _prepare_dataloader(self, dataloader: object, shuffle: bool, mode: RunningStage) -> object:
        if mode == RunningStage.TRAINING:
            _take_rank_zeros_order(dataloader, self.trainer)
        return super()._prepare_dataloader(dataloader, shuffle, mode)


class ShuffleLaterEpochsAlike(_TrainingEpochLoop):
    """Draws a new order for each further pass."""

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
