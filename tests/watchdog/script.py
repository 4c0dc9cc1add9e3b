# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A training script for ``jobs.Job``, and what its ranks are built from."""

import ctypes
import os
import pickle
from pathlib import Path


def announce(name):
    """For ``Job.pid_of``."""
    partial = Path(os.environ['JOB_FOLDER'], f'{name}.{os.getpid()}')
    partial.write_text(str(os.getpid()))
    partial.rename(partial.with_name(name))


def block_in_native_code(library=ctypes.PyDLL):
    """For ever and with the GIL held, deaf to signal handlers and to a peer's closed socket."""
    library, mutex = library(None), ctypes.create_string_buffer(64)
    library.pthread_mutex_lock(mutex)
    library.pthread_mutex_lock(mutex)


def managed_trainer(manager=None, hooks=None, grace=2, **settings):
    """Each hook gets the Trainer. Settings that this NeMo lacks are left out, so that it shows its own symptom."""
    import lightning.pytorch as pl

    from nemo.utils.exp_manager import ExpManagerConfig, exp_manager

    devices, nodes = int(os.environ['JOB_DEVICES']), int(os.environ['JOB_NODES'])
    silent = dict.fromkeys(['logger', 'enable_checkpointing', 'enable_progress_bar', 'enable_model_summary'], False)
    methods = {name: lambda _, trainer, *__, hook=hook, **___: hook(trainer) for name, hook in (hooks or {}).items()}
    defaults = {
        'strategy': 'ddp' if devices * nodes > 1 else 'auto',
        'callbacks': [type('Hooks', (pl.Callback,), methods)()] if hooks else [],
        'max_epochs': 1,
        'num_sanity_val_steps': 0,
        'limit_val_batches': 0,
    }
    trainer = pl.Trainer(accelerator='cpu', devices=devices, num_nodes=nodes, **silent | defaults | settings)
    config = {
        'explicit_log_dir': f'{os.environ["JOB_FOLDER"]}/node{trainer.node_rank}',
        'create_tensorboard_logger': False,
        'create_checkpoint_callback': False,
        'seconds_to_sleep': 0,
        **(manager or {}),
    }
    exp_manager(trainer, {key: value for key, value in config.items() if key in ExpManagerConfig.__annotations__})
    for callback in trainer.callbacks:
        for plugin in getattr(callback, 'plugins', ()):
            plugin.grace_seconds = grace
    return trainer


def fit(trainer, **loader):
    from tests.watchdog.line import Line, points

    trainer.fit(Line(), points(**loader))


def main():
    function, args, kwargs = pickle.loads(Path(os.environ['JOB_FOLDER'], 'call').read_bytes())
    function(*args, **kwargs)


if __name__ == '__main__':
    main()
