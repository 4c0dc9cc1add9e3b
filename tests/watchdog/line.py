# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The least model and data that a Trainer takes."""

import ctypes

import lightning.pytorch as pl
import torch

from tests.watchdog.script import announce, block_in_native_code


class Line(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, batch_idx):
        return self.layer(batch).square().sum()

    def validation_step(self, batch, batch_idx):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


class _Points(torch.utils.data.Dataset):
    def __init__(self, size, stuck_at):
        self.size, self.stuck_at, self.given = size, stuck_at, 0

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if self.given == self.stuck_at:
            announce(f'worker{torch.distributed.get_rank() if torch.distributed.is_initialized() else 0}')
            block_in_native_code(ctypes.CDLL)  # without the GIL, so that earlier batches are still sent
        self.given += 1
        return torch.ones(1)


def points(size=16, stuck_at=None, **settings):
    """With ``stuck_at``, each rank's worker announces itself after so many items, and reads for ever."""
    workers = {} if stuck_at is None else {'num_workers': 1}
    return torch.utils.data.DataLoader(_Points(size, stuck_at), **workers | settings)
