# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""One Trainer run on one rank, and what was seen of it."""

import zlib
from dataclasses import dataclass, field

import pytest

from tests.collections.asr.ranks.layouts import fingerprint
from tests.collections.asr.ranks.models import build
from tests.collections.asr.tiny_models import build_trainer


@dataclass
class Run:
    scored: list = field(default_factory=list)  # the utterances of the last evaluation
    epochs: list = field(default_factory=list)  # for each epoch, the utterances of each batch
    validated_at: list = field(default_factory=list)  # global steps
    metrics: dict = field(default_factory=dict)
    returned: object = None
    steps: int = 0
    weights: int = 0


def utterances(batch):
    audio = getattr(batch, 'audio', getattr(batch, 'audio_signal', None))
    return [fingerprint(samples) for samples in (batch[0] if audio is None else audio).cpu().float()]


def watcher(run):
    from lightning.pytorch import Callback

    class Watcher(Callback):
        def on_train_epoch_start(self, *_):
            run.epochs.append([])

        def on_train_batch_start(self, trainer, model, batch, *_):
            run.epochs[-1].append(utterances(batch))

        def on_validation_start(self, *_):
            run.scored.clear()

        def on_validation_batch_start(self, trainer, model, batch, *_):
            if not getattr(trainer._active_loop, 'is_filler_step', False):
                run.scored.extend(utterances(batch))

        on_test_batch_start = on_validation_batch_start

        def on_validation_end(self, trainer, model):
            if not trainer.sanity_checking:
                run.validated_at.append(trainer.global_step)

    return Watcher()


def run_trainer(kind, action, trainer=None, callbacks=(), arguments=None, **config):
    """Builds a model and calls `fit`, `validate` or `test`.

    Args:
        trainer: Settings. As in NeMo's recipes, use_distributed_sampler is on unless a loader is Lhotse's.
        arguments: Maps the model to the call's keyword arguments.
    """
    run = Run()
    lhotse = any(key.endswith('_ds') and data.get('use_lhotse') for key, data in config.items())
    settings = {'use_distributed_sampler': not lhotse, **(trainer or {})}
    trainer = build_trainer(callbacks=[watcher(run), *callbacks], **settings)
    model = build(kind, trainer, **config)
    run.returned = getattr(trainer, action)(model, **(arguments(model) if arguments else {}))
    run.metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
    run.steps = trainer.global_step
    run.weights = zlib.crc32(
        b''.join(weight.detach().cpu().float().numpy().tobytes() for weight in model.parameters())
    )
    return run


def scored_by(runs):
    return sorted(utterance for run in runs for utterance in run.scored)


def trained_on(runs, epoch):
    return [utterance for run in runs for batch in run.epochs[epoch] for utterance in batch]


def assert_same_metrics(runs, reference):
    """Every rank logged the same values, and they are the reference's. Rates get only float32's rounding."""
    assert any(name.startswith(('val', 'test', 'set')) for name in reference.metrics), 'nothing was logged'
    for run in runs:
        assert run.metrics == runs[0].metrics, 'the ranks disagree'
        assert run.metrics.keys() == reference.metrics.keys(), 'the ranks differ from one process'
        for name, value in reference.metrics.items():
            expected = pytest.approx(value, rel=1e-4 if 'loss' in name else 1e-6)
            assert run.metrics[name] == expected, (
                f'the ranks differ from one process in {name}: {run.metrics[name]}, {value}'
            )
