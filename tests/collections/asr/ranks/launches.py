# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Runs in which Lightning starts the ranks. Import it inside a rank's function: it imports Lightning."""

import multiprocessing
import os
import pickle
import random
import socket
from pathlib import Path

import lightning.pytorch as pl
from torch.distributed import TCPStore

from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.runs import utterances
from tests.collections.asr.tiny_models import build_trainer

_stores = []


class Fed(pl.Callback):
    """Writes down the batches of each rank. It is at module level, so that it pickles."""

    def __init__(self):
        self.batches = {'train': [], 'validation': []}

    def on_train_batch_start(self, trainer, model, batch, *_):
        self.batches['train'].append(utterances(batch))

    def on_validation_batch_start(self, trainer, model, batch, *_):
        self.batches['validation'].append(utterances(batch))

    def on_fit_end(self, trainer, model):
        Path(f'fed-{trainer.global_rank}').write_bytes(pickle.dumps(self.batches))
        trainer.strategy.barrier()


def two_rank_trainer(start_method, **settings):
    """With no start method, the ranks are those of run_ranks. 'forkserver' pickles as 'spawn' does, and is faster."""
    settings = {'use_distributed_sampler': True, 'callbacks': [Fed()], **settings}
    if start_method is None:
        return build_trainer(**settings)
    multiprocessing.set_forkserver_preload(['nemo.collections.asr'])
    for name in ('TORCHELASTIC_RUN_ID', 'RANK', 'LOCAL_RANK', 'GROUP_RANK'):
        os.environ.pop(name, None)
    # A rendezvous of its own for each launch. The one that rank 0 would host listens beyond loopback.
    listener = socket.create_server(('127.0.0.1', 0))
    host, port = listener.getsockname()
    _stores.append(TCPStore(host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()))
    os.environ['MASTER_PORT'] = str(port)
    strategy = 'ddp_spawn' if start_method == 'spawn' else pl.strategies.DDPStrategy(start_method=start_method)
    return build_trainer(devices=2, strategy=strategy, **settings)


def fed_by_rank():
    return [pickle.loads(Path(f'fed-{rank}').read_bytes()) for rank in (0, 1)]


def fit(start_method, kind, pass_loader=False, **config):
    """What each rank was fed in two short epochs."""
    trainer = two_rank_trainer(start_method, max_epochs=2, limit_train_batches=2)
    random.seed(0)
    model = build(kind, trainer, **config)
    trainer.fit(model, model.train_dataloader() if pass_loader else None)
    return fed_by_rank()
