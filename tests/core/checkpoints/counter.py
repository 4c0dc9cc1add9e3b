# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A NeMo model whose one weight is the number of steps taken, so that any saved file tells which step it holds."""

import torch
from omegaconf import OmegaConf
from torch.utils.data import DataLoader

from nemo.core import ModelPT

VALIDATION_BATCHES = 3


class Counter(ModelPT):
    """Logs as `score` the entry of `cfg.scores` for the step, or 9."""

    def __init__(self, cfg, trainer=None):
        super().__init__(OmegaConf.create(cfg), trainer)
        self.steps = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_idx):
        self.log('own_rank', float(self.global_rank))
        return -self.steps

    def on_before_optimizer_step(self, optimizer):
        self.steps.grad.fill_(-1)  # however many batches were accumulated

    def validation_step(self, batch, batch_idx):
        self.log('score', float(self.cfg.scores.get(self.global_step, 9)), batch_size=1)

    def on_validation_epoch_end(self):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)

    def train_dataloader(self):
        return DataLoader(torch.zeros(self.cfg.batches))

    def val_dataloader(self):
        return DataLoader(torch.zeros(VALIDATION_BATCHES))

    def setup_training_data(self, config):
        raise NotImplementedError

    def setup_validation_data(self, config):
        raise NotImplementedError

    @classmethod
    def list_available_models(cls):
        return []
