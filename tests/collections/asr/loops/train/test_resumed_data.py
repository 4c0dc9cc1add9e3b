# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.loops.train.interruptions import without_entry
from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.runs import Run, run_trainer, watcher
from tests.core.checkpoints.jobs import run_job
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

EACH_STEP = {'every_n_train_steps': 1, 'every_n_epochs': 0, 'monitor': 'step', 'mode': 'max', 'filename': '{step}'}


def straight_and_resumed(train, validation, steps, seconds_to_read=None, **settings):
    """For an uninterrupted job, and one resumed from each of the steps: the job, and the batches that it was fed."""

    def fit(folder, resume=None):
        run = Run()
        job = run_job(
            folder,
            build=lambda trainer: build('ctc', trainer, train_ds=train, validation_ds=validation),
            callbacks=[watcher(run)],
            saving=EACH_STEP
            | {'save_top_k': 0 if resume else -1, 'save_last': False, 'save_nemo_on_train_end': False},
            manager={'resume_from_checkpoint': resume},
            max_epochs=2,
            **settings,
        )
        return job, [batch for epoch in run.epochs for batch in epoch]

    if seconds_to_read is not None:
        from nemo.core.loops.train.resume import ReadPastTakenBatches

        ReadPastTakenBatches.most_seconds_to_read = seconds_to_read
    straight, paths = fit('straight'), [f'straight/checkpoints/step={step}.ckpt' for step in steps]
    if seconds_to_read is not None:  # only a job that finds no position reads past its batches
        paths = list(map(without_entry, paths))
    return straight, *(fit(f'from{step}', path) for step, path in zip(steps, paths, strict=True))


LAYOUTS = {
    'lhotse': (1, lambda corpus: corpus.lhotse(12), [1, 3, 5], {}),
    'short-of-the-limit': (1, lambda corpus: corpus.lhotse(12), [2], {'limit_train_batches': 5}),
    'workers': (1, lambda corpus: corpus.tarred([5, 5], num_workers=2), [3], {}),
    'uneven-shards': (2, lambda corpus: corpus.tarred([10, 2], 2), [1, 3, 5], {'accumulate_grad_batches': 2}),
    'endless': (1, lambda corpus: corpus.tarred([6, 6], use_lhotse=True), [2, 3], {'limit_train_batches': 3}),
}


@pytest.mark.parametrize('layout', LAYOUTS)
def test_resumed_job_takes_the_steps_that_were_left(corpus, layout):
    ranks, train, steps, settings = LAYOUTS[layout]
    results = run_ranks(ranks, straight_and_resumed, train(corpus), corpus.plain(8), steps, **settings)
    for (straight, batches), *resumed in results:
        for step, (job, rest) in zip(steps, resumed, strict=True):
            assert (job.first_step, job.last_step) == (step, straight.last_step), 'another number of steps'
            assert job.validations == [one for one in straight.validations if one[0] >= step]
            assert layout == 'endless' or rest == batches[-len(rest) :]


def test_slow_data_ends_the_epoch_as_planned(corpus):
    [[(straight, batches), (job, rest)]] = run_ranks(
        1, straight_and_resumed, corpus.tarred([12]), corpus.plain(4), [1], seconds_to_read=0
    )
    assert job.last_step == straight.last_step == 6
    assert rest[:2] == batches[:2]


def resume_without_exp_manager(train, validation):
    from lightning.pytorch.callbacks import ModelCheckpoint

    runs = []
    for path in (None, 'saved/step=2.ckpt'):
        saver = ModelCheckpoint('saved', '{step}', save_top_k=-1, every_n_train_steps=2)
        settings, data = {'enable_checkpointing': True}, {'train_ds': train, 'validation_ds': validation}
        runs.append(run_trainer('ctc', 'fit', settings, [saver], lambda _, path=path: {'ckpt_path': path}, **data))
    return [(run.steps, run.validated_at) for run in runs]


def test_plain_trainer_resumes_alike(corpus):
    assert run_ranks(1, resume_without_exp_manager, corpus.plain(12), corpus.plain(4)) == [2 * [(3, [3])]]
