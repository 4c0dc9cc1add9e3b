# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Keeps Lightning from splitting a Lhotse sampler among the ranks a second time."""

from typing import Any

from lhotse.dataset.sampling.base import CutSampler
from lightning.pytorch.trainer.connectors.data_connector import _DataConnector
from torch.utils.data import DataLoader
from typing_extensions import override


class KeepLhotseSamplers(_DataConnector):
    """A Lhotse sampler is a distributed one already, and lacks the length that Lightning's wrapper needs."""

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
