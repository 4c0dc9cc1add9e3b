# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Runs that are stopped and resumed, with all that draws random numbers turned on. They run inside run_ranks."""

import contextlib
import logging
import os
import zlib
from dataclasses import dataclass, field

from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.runs import utterances
from tests.collections.asr.tiny_models import build_trainer
from tests.core.checkpoints.jobs import Stopped, hooks
from tests.multirank import run_ranks

RANDOM = {
    'preprocessor': {'dither': 1e-3},
    'encoder': {'dropout': 0.1},
    'spec_augment': {
        '_target_': 'nemo.collections.asr.modules.SpectrogramAugmentation',
        'freq_masks': 1,
        'freq_width': 4,
        'time_masks': 1,
    },
    'optim': {'name': 'adamw', 'lr': 1e-2},
}
HOOKS = {'batch': 'on_train_batch_end', 'validation': 'on_validation_end', 'epoch': 'on_train_epoch_end'}


@dataclass
class Leg:
    """What one rank saw of one job."""

    batches: list = field(default_factory=list)  # the utterances of each
    epochs: list = field(default_factory=list)  # of each batch
    saves: list = field(default_factory=list)  # a path, and the number of batches before it
    validated_at: list = field(default_factory=list)
    warnings: list = field(default_factory=list)
    weights: int = 0
    steps: int = 0

    @property
    def utterances(self):
        return [one for batch in self.batches for one in batch]

    def in_epoch(self, epoch):
        return [one for batch, own in zip(self.batches, self.epochs, strict=True) if own == epoch for one in batch]


def leg(folder, train, resume=None, saves=(), stop=False, seed=None, trainer=None, callbacks=(), masks=None, **config):
    """One job.

    Args:
        saves: Pairs of a key of HOOKS and a number of batches of the whole run, after which to save. With the key
            'any', it saves at every hook.
        stop: Whether the job dies after its first save.
        seed: For seed_everything. Without one, the process gets other random numbers than any before it.
    """
    import random

    import lightning.pytorch as pl
    import numpy as np
    import torch

    from nemo.utils import logging as nemo_logging

    seen = Leg()

    def saver(kind):
        def save(self, trainer, *_):
            batches = trainer.fit_loop.total_batch_idx + 1
            if (saves == 'any' or (kind, batches) in saves) and not trainer.sanity_checking:
                seen.saves.append((f'{folder}/{kind}-{batches}.ckpt', len(seen.batches)))
                trainer.save_checkpoint(seen.saves[-1][0])
                if stop:
                    raise Stopped

        return save

    class Watcher(pl.Callback):
        def on_train_batch_start(self, trainer, model, batch, *_):
            is_idle = _is_idle(model)
            seen.batches.append([] if is_idle else utterances(batch))
            seen.epochs.append(trainer.current_epoch)

        def on_validation_start(self, trainer, _):
            if not trainer.sanity_checking:
                seen.validated_at.append(trainer.fit_loop.total_batch_idx + 1)

    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: seen.warnings.append(record.getMessage())
    savers = type('Savers', (pl.Callback,), {hook: saver(kind) for kind, hook in HOOKS.items()})()
    settings = {'use_distributed_sampler': True, 'limit_val_batches': 1.0 if 'validation_ds' in config else 0}
    trainer = build_trainer(callbacks=[Watcher(), *callbacks, savers], **settings | (trainer or {}))
    config['spec_augment'] = RANDOM['spec_augment'] | (masks or {})
    model = build('ctc', trainer, train_ds=train, **RANDOM | config)
    os.environ.pop('PL_GLOBAL_SEED', None)
    if seed is None:
        torch.seed(), random.seed(), np.random.seed()
    else:
        pl.seed_everything(seed, verbose=False)
    handler.addFilter(lambda record: 'site-packages' not in record.getMessage())  # other libraries' warnings
    nemo_logging._logger.addHandler(handler)
    with contextlib.suppress(Stopped):
        trainer.fit(model, ckpt_path=resume)
    nemo_logging._logger.removeHandler(handler)
    seen.steps = trainer.global_step
    # Only rank 0's buffers are saved, and DDP gives them to the others.
    tensors = [*model.parameters(), *(model.buffers() if trainer.is_global_zero else ())]
    seen.weights = zlib.crc32(b''.join(one.detach().cpu().float().numpy().tobytes() for one in tensors))
    return seen


def _is_idle(model):
    return bool(next(model.parameters())._backward_hooks)


def whole_and_resumed(folder, train, picks, **settings):
    """An uninterrupted run, and the same in legs: each resumes from a checkpoint that the one before it saved.

    Args:
        picks: For each stop, which of the earlier leg's checkpoints to take, as a fraction of their number.

    Returns:
        The whole run, and each leg with the number of the whole run's batches that came before it.
    """
    whole = last = leg(f'{folder}/whole', train, saves='any', **settings)
    legs, before = [], 0
    for number, pick in enumerate(picks):
        if not last.saves:
            break
        path, batches = last.saves[int(pick * len(last.saves))]
        before += batches
        last = leg(f'{folder}/{number}', train, path, 'any' if picks[number + 1 :] else (), **settings)
        legs.append((before, last, path))
    return whole, legs


def assert_same_run(results):
    """For the results of whole_and_resumed on each rank."""
    for whole, legs in results:
        for before, resumed, path in legs:
            assert resumed.batches == whole.batches[before:], f'other batches after {path}'
            assert (resumed.steps, resumed.weights) == (whole.steps, whole.weights), f'other weights after {path}'


def without_entry(path):
    """A copy of a checkpoint as stock would have written it."""
    import torch

    checkpoint = torch.load(path, weights_only=False)
    checkpoint['loops']['fit_loop'].pop('epoch_loop.rank_states', None)
    torch.save(checkpoint, f'{path}.stock')
    return f'{path}.stock'


def stopping_after(folder, train, resume, batches):
    """A job of two epochs, which saves and dies after so many batches of its own."""
    saves = []

    def plan(trainer):
        saves.extend([('batch', trainer.fit_loop.total_batch_idx + 1 + batches)] if batches else [])

    return leg(folder, train, resume, saves, True, None, {'max_epochs': 2}, [hooks(on_train_start=plan)])


def assert_finishes_the_epoch(ids, folder, train, layouts):
    """Jobs of these layouts, each of ranks, data settings and batches to take, share the first epoch."""
    trained, path = [], None
    for ranks, settings, batches in layouts:
        legs = run_ranks(ranks, stopping_after, folder, train | settings, path, batches)
        trained += [one for own in legs for one in own.in_epoch(0)]
        path = legs[0].saves[0][0] if batches else None
        assert not [warning for warning in legs[0].warnings if 'order' in warning]
    assert sorted(trained) == ids, 'the epoch repeats or misses utterances'
    assert sorted(legs[0].in_epoch(1)) == ids


def assert_covers_before_repeating(ids, folder, train):
    """Epochs of three batches, in two jobs, have the same batches as in one, and take each utterance in turn."""
    trainer = {'limit_train_batches': 3, 'max_epochs': 7}
    results = run_ranks(1, whole_and_resumed, folder, train, [0.26, 0.35], trainer=trainer)
    trained = results[0][0].utterances
    assert sorted(trained[: len(ids)]) == sorted(trained[len(ids) : 2 * len(ids)]) == ids, 'epochs repeat the head'
    assert results[0][0].steps == 21
    assert_same_run(results)


def decoded_in(folder, train, batches):
    """How many files the rest of an epoch decodes, when it is resumed after so many batches."""
    import soundfile

    path, reads, read = (
        leg(folder, train, saves=[('batch', batches)], stop=True).saves[0][0],
        [],
        soundfile.SoundFile.read,
    )

    def counted(file, *args, **kwargs):
        reads.append(file)
        return read(file, *args, **kwargs)

    soundfile.SoundFile.read = counted
    leg(folder, train, path)
    return len(reads)
