# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Jobs that get a signal. They run inside run_ranks."""

import multiprocessing
import os
import signal
import subprocess
import time
from dataclasses import dataclass, field

from tests.core.checkpoints.jobs import hooks, managed_trainer

FINISHED = 'finished'


@dataclass
class Outcome:
    status: object = FINISHED
    first_step: int | None = None
    last_step: int | None = None
    saves: list = field(default_factory=list)  # the step of each file
    validations: list = field(default_factory=list)  # the step of each one that finished
    weights: list = field(default_factory=list)  # the model's, and EMA's average


def send(hook, step, ranks=(0, 1), signum=signal.SIGTERM, then=lambda: None):
    """A callback that signals its own process, the first time that `hook` runs at the global step."""
    sent = []

    def call(trainer):
        if trainer.global_step == step and not sent:
            sent.append(True)
            if trainer.global_rank in ranks:
                signal.raise_signal(signum)
            then()

    return hooks(**{hook: call})


def fit(folder, callbacks=(), validation_batches=(3, 3), syncs=False, loader=None, **settings):
    """Trains a Counter for three epochs of four batches.

    Args:
        validation_batches: Their number on each rank.
        syncs: Whether each validation step issues a collective.
        loader: Makes the training loader.
    """
    from torch.utils.data import DataLoader

    from tests.core.checkpoints.counter import Counter

    outcome = Outcome()
    watcher = hooks(
        on_train_start=lambda trainer: setattr(outcome, 'first_step', trainer.global_step),
        on_save_checkpoint=lambda trainer: outcome.saves.append(trainer.global_step),
        on_validation_end=lambda trainer: outcome.validations.append(trainer.global_step),
        on_validation_batch_start=lambda trainer: syncs and trainer.strategy.barrier(),
    )
    trainer = managed_trainer(folder, callbacks=[watcher, *callbacks], **settings)
    model = Counter({'scores': {}, 'batches': 4})
    validation = DataLoader(range(validation_batches[int(os.environ['RANK'])]))
    try:
        trainer.fit(model, loader() if loader else model.train_dataloader(), validation)
    except SystemExit as stop:
        outcome.status = stop.code
    outcome.last_step = trainer.global_step
    outcome.weights = [one.item() for one in (model.steps, *getattr(trainer.optimizers[0], 'ema_params', ()))]
    return outcome


def signal_workers(signum):
    """Signals this rank's loader workers from another process, as a scheduler does, and gives them time to die."""
    workers = multiprocessing.active_children()
    assert workers
    subprocess.run(['sh', '-c', f'kill -{int(signum)} {" ".join(str(one.pid) for one in workers)}'], check=True)
    time.sleep(0.3)


def loader_with_a_worker():
    from torch.utils.data import DataLoader

    return DataLoader(range(40), num_workers=1)
