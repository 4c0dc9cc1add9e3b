# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Gives each rank its own dropout, dither and masks, where a Lhotse loader has seeded all ranks alike."""

from lightning.pytorch.trainer.connectors.data_connector import _DataConnector
from lightning.pytorch.trainer.states import RunningStage
from typing_extensions import override

from nemo.collections.common.data.lhotse.seeding import seed_rank
from nemo.core.loops.collectives import ranks_can_work_alone

__all__ = ['SeedEachRank']


class SeedEachRank(_DataConnector):
    """Acts after the model is built, so the weights still start alike. Ranks that share a model keep one seed."""

    @override
    def _prepare_dataloader(self, dataloader: object, shuffle: bool, mode: RunningStage) -> object:
        if mode == RunningStage.TRAINING and ranks_can_work_alone(self.trainer):
            seed_rank(self.trainer.global_rank)
        return super()._prepare_dataloader(dataloader, shuffle, mode)
