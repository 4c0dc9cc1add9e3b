"""Draws a training job, and runs it as a recipe would."""

import json
import random
import zlib
from dataclasses import dataclass
from pathlib import Path

from tests.collections.asr.ranks.layouts import one_set
from tests.collections.asr.ranks.models import build
from tests.core.checkpoints.jobs import managed_trainer
from tests.fork.drop_in.user_code import USER_CODE

CTC_KINDS = ('ctc', 'citrinet', 'interctc')


@dataclass
class Job:
    kind: str
    loader: str
    ranks: int
    user_code: str
    is_even: bool
    ema: bool
    trainer: dict
    train: dict
    validation: dict
    recording: str

    @property
    def has_stocks_weights(self):
        return self.is_even and self.kind in CTC_KINDS and not USER_CODE[self.user_code].changes_weights


def draw(seed, corpus):
    """The pieces of user code take turns, so that a run of few draws has several."""
    rng, user_code = random.Random(seed), list(USER_CODE)[seed % len(USER_CODE)]
    kind = rng.choice([*CTC_KINDS, 'ctc', 'ctc', 'rnnt', 'tdt', 'hybrid'])
    loader, ranks, is_even = rng.choice(USER_CODE[user_code].loaders), rng.choice([1, 2, 2, 2, 3]), rng.random() < 0.7
    batches = 4 if ranks < 3 else 2  # on each rank
    trainer = {
        'precision': rng.choice(['32-true', 'bf16-mixed', '16-mixed']),
        'sync_batchnorm': rng.random() < 0.5,
        'accumulate_grad_batches': rng.choice([1, 1, 2, 3]),
        'val_check_interval': rng.choice([1.0, 2] if 'lhotse' in loader else [1.0, 0.5, 2]),
        'num_sanity_val_steps': rng.choice([0, 1]),
        'log_every_n_steps': rng.choice([3, 50]),
        'use_distributed_sampler': 'lhotse' not in loader,
        'max_epochs': 2,
    }
    if 'lhotse' in loader:
        trainer.update(limit_train_batches=batches)
    train = _layout(corpus, loader, ranks, 2 * batches, 0 if is_even else rng.randint(1, 3))
    train.update(shuffle=rng.random() < 0.7, num_workers=rng.choice([0, 0, 0, 1]), shard_seed=seed)
    if edit := USER_CODE[user_code].edit_row:
        rows = map(json.loads, Path(train['manifest_filepath']).read_text().splitlines())
        train['manifest_filepath'] = corpus.manifest([edit(row, number) for number, row in enumerate(rows)])
    # Stock repeats tarred Lhotse data for ever, in a validation too.
    validation = _layout(corpus, loader.replace('lhotse-tarred', 'lhotse'), ranks, 2, rng.choice([0, 0, 1, 3]))
    recording = corpus.rows[0]['audio_filepath']
    return Job(
        kind, loader, ranks, user_code, is_even, rng.random() < 0.3, trainer, train, one_set(validation), recording
    )


def _layout(corpus, loader, ranks, per_rank, extra):
    if loader == 'bucketed':
        return corpus.bucketed([[per_rank // 2] * ranks, [per_rank // 2 + extra] + [per_rank // 2] * (ranks - 1)], 2)
    if 'tarred' in loader:
        return corpus.tarred([per_rank + extra] + [per_rank] * (ranks - 1), 2, use_lhotse='lhotse' in loader)
    return corpus.plain(per_rank * ranks + extra, 2, use_lhotse=loader == 'lhotse')


def run(job):
    """Which NeMo ran it, the steps taken, and a checksum of the weights and buffers."""
    import lightning.pytorch as pl

    import nemo

    code = USER_CODE[job.user_code]
    pl.seed_everything(0)
    trainer = managed_trainer(
        'run',
        saving={'monitor': 'val_wer', 'save_top_k': 1},
        manager={'ema': {'enable': job.ema}},
        callbacks=[code.callback()] if code.callback else [],
        **job.trainer,
    )
    config = {'train_ds': job.train, 'validation_ds': job.validation, 'preprocessor': {'dither': 1e-5}}
    model = build(job.kind, trainer, code.subclass, **config)
    if code.before_fit:
        code.before_fit(model, job.recording)
    trainer.fit(model)
    weights = b''.join(value.cpu().numpy().tobytes() for value in model.state_dict().values())
    return nemo.__file__, trainer.global_step, zlib.crc32(weights)
