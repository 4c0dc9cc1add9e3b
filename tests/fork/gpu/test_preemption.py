"""SIGTERM to one rank of an ASR job with the usual GPU settings and uneven shards."""

import os
import signal

import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.runs import Run, watcher
from tests.core.checkpoints.jobs import files, hooks, run_job
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def job(folder, train, validation, settings, preempt_at=None):
    """The exit status if there was one, the last step, the steps that were validated, and the batches."""

    def preempt(trainer):
        if trainer.fit_loop.total_batch_idx == preempt_at and trainer.global_rank == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    run, status, last_step = Run(), None, None
    try:
        last_step = run_job(
            folder,
            build=lambda trainer: build('ctc', trainer, train_ds=train, validation_ds=validation),
            callbacks=[watcher(run), hooks(on_train_batch_start=preempt)],
            saving={'monitor': 'val_wer'},
            max_epochs=2,
            **settings,
        ).last_step
    except SystemExit as stop:
        status = stop.code
    return status, last_step, run.validated_at, [batch for epoch in run.epochs for batch in epoch]


CASES = {
    'before the first validation': (0, {}),
    'while a rank is idle': (5, {'sync_batchnorm': True, 'precision': 'bf16-mixed'}),
    'at the last batch of an epoch': (3, {}),
    'within an accumulation': (2, {'accumulate_grad_batches': 2}),
    'with EMA': (5, {'manager': {'ema': {'enable': True}}}),
}


@pytest.mark.parametrize('case', CASES)
def test_preempted_job_saves_and_the_next_does_the_rest(corpus, tmp_path, case):
    at, settings = CASES[case]
    arguments = corpus.tarred([8, 2], 2), corpus.plain(5), settings
    straight = run_ranks(2, job, tmp_path / 'straight', *arguments)
    stopped = run_ranks(2, job, tmp_path / 'run', *arguments, at)
    assert any(name.endswith('last.ckpt') for name in files(tmp_path / 'run'))
    resumed = run_ranks(2, job, tmp_path / 'run', *arguments)
    for whole, first, second in zip(straight, stopped, resumed, strict=True):
        assert (first[0], len(first[3])) == (0, at + 1)
        assert (*second[:2], first[2] + second[2], first[3] + second[3]) == whole
