# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Keeps Lightning from splitting a Lhotse sampler among the ranks a second time."""

from typing import Any

from lhotse.dataset.sampling.base import CutSampler
from lightning.pytorch.trainer.connectors.data_connector import _DataConnector
from torch.utils.data import DataLoader


class KeepLhotseSamplers(_DataConnector):
    """A Lhotse sampler is a distributed one already, and lacks the length that Lightning's wrapper needs."""

    def _requires_distributed_sampler(self, dataloader: DataLoader[Any]) -> bool:
        sampler = dataloader.sampler
        if not isinstance(sampler, CutSampler):
            return super()._requires_distributed_sampler(dataloader)
        if self.trainer.training and super()._requires_distributed_sampler(dataloader):
            # A sampler that combines others leaves the split to them.
            built_for = max(one.world_size for one in getattr(sampler, 'samplers', [sampler]))
            if built_for != self.trainer.world_size:
                raise ValueError(
                    f"The Lhotse training loader was built for {built_for} rank(s), but the Trainer has "
                    f"{self.trainer.world_size}. Call model.set_trainer(trainer) before setup_training_data(), or set "
                    "trainer.use_distributed_sampler=false if each rank has its own data."
                )
        return False
