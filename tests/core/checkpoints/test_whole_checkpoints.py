# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import errno
import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.core.checkpoints.disks import before_each_change, no_file_larger_than
from tests.core.checkpoints.jobs import files, hooks, run_job, step_in_nemo
from tests.core.checkpoints.kills import FOLDER, on_rank_zero, start_job, states_after_a_kill
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

EMA = {'ema': {'enable': True, 'decay': 0}}  # so that the averages count steps too
# A save after each of the first steps. The second overwrites the first's -last file, and the third is a new best.
EACH_STEP = {'scores': {1: 2, 2: 2, 3: 1}, 'batches': 9, 'val_check_interval': 1}


def assert_sound_resume(saved, settings):
    found = on_rank_zero(files)
    assert not saved or on_rank_zero(step_in_nemo) >= saved, found
    trainer = start_job(**settings)
    step, callback, left = trainer.global_step, trainer.checkpoint_callback, on_rank_zero(files)
    assert step >= saved, found
    assert trainer.lightning_module.steps.item() == step, found
    assert getattr(trainer.optimizers[0], 'current_step', step) == step, f'a mixed EMA pair: {found}'
    if step:
        kept = [Path(path).stem for path in (callback.best_model_path, callback.last_model_path)]
        endings = ['.ckpt', '-EMA.ckpt'] if settings.get('manager') else ['.ckpt']
        assert left == sorted(['default.nemo', *(stem + ending for stem in kept for ending in endings)]), found
        assert callback.best_model_score == min(EACH_STEP['scores'][one] for one in top_steps(found, step)), found


def top_steps(found, step):
    """The steps that had been scored: a top-k file can be one ahead of the last checkpoint."""
    ahead = any(name in found for name in ('default--score=1.0000-epoch=0.ckpt', 'step=3.ckpt'))
    return range(1, (3 if ahead else step) + 1)


def resume_after_each_kill(stop_at=3, manager=None, **saving):
    settings = EACH_STEP | {'manager': manager, 'saving': {'save_top_k': 1, 'always_save_nemo': True} | saving}
    return len([assert_sound_resume(saved, settings) for saved in states_after_a_kill(stop_at=stop_at, **settings)])


@pytest.mark.parametrize(
    'ranks, settings',
    [(1, {}), (1, {'filename': '{step}'}), (2, {'manager': EMA})],
    ids=['default names', 'no score in the names', 'two ranks with EMA'],
)
def test_job_resumes_after_a_kill_at_any_point(ranks, settings):
    assert min(run_ranks(ranks, resume_after_each_kill, **settings)) > 12


def kill_and_resume(changes):
    """A real SIGKILL, before so many changes of the second save."""
    settings = EACH_STEP | {'manager': EMA, 'saving': {'save_top_k': 1, 'always_save_nemo': True}}
    run_job(stop_at=1, **settings)
    shutil.copytree('run', 'start')
    for count in changes:
        if not (child := os.fork()):
            left = iter(range(count, -1, -1))
            try:
                with before_each_change(
                    FOLDER, lambda _, left=left: next(left) or signal.raise_signal(signal.SIGKILL)
                ):
                    run_job(stop_at=3, **settings)
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        assert_sound_resume(1, settings)
        shutil.rmtree('run')
        shutil.copytree('start', 'run')


def test_job_resumes_after_sigkill():
    run_ranks(1, kill_and_resume, range(2, 40, 9))


def fill_the_disk(when):
    def refuse(emptied):
        if emptied:
            Path(emptied).write_bytes(b'')
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill(trainer):
        if trainer.global_step == 1:
            before.update({path: path.read_bytes() for path in FOLDER.iterdir()})
            stack.enter_context(before_each_change(FOLDER, refuse) if when == 'open' else no_file_larger_than(2000))

    before = {}
    with ExitStack() as stack, pytest.raises((OSError, RuntimeError)) as failure:
        run_job(callbacks=[hooks(on_train_batch_start=fill)], **EACH_STEP)
    unchanged = on_rank_zero(lambda: before == {path: path.read_bytes() for path in FOLDER.iterdir()})
    assert unchanged, 'the folder has changed'
    return str(failure.value), start_job(**EACH_STEP).global_step


@pytest.mark.parametrize('ranks, when', [(1, 'open'), (2, 'write')])
def test_full_disk_ends_all_ranks_and_leaves_the_previous_files(ranks, when):
    for message, step in run_ranks(ranks, fill_the_disk, when):
        assert 'Could not save' in message and 'default--score=2.0000-epoch=0' in message
        assert step == 1


def resume_among_others(name, older):
    """The run's -last file of step 2 gets a rival of step 1."""
    settings = EACH_STEP | {'saving': {'filename': '{step}'}}
    run_job(stop_at=1, **settings)
    shutil.copy(FOLDER / 'step=1-last.ckpt', 'rival')
    run_job(stop_at=2, **settings | {'manager': {'resume_if_exists': False}})
    for path in FOLDER.glob('step=1-last*'):
        path.unlink()
    (FOLDER / 'step=2-last.ckpt').rename(FOLDER / name)
    shutil.copy('rival', FOLDER / 'step=1-last.ckpt')
    os.utime(FOLDER / ('step=1-last.ckpt' if older else name), (0, 0))
    return start_job(**settings).global_step


@pytest.mark.parametrize('name', ['step=2-last.ckpt', 'step=2-last-v1.ckpt'])
def test_latest_of_two_last_checkpoints_is_resumed(name):
    assert run_ranks(1, resume_among_others, name, older=True) == [2]


def test_no_guess_after_going_back_to_an_earlier_step():
    with pytest.raises(AssertionError, match='Multiple checkpoints'):
        run_ranks(1, resume_among_others, 'step=2-last.ckpt', older=False)


def resume_in_a_moved_folder():
    settings = EACH_STEP | {'saving': {'filename': '{step}', 'save_top_k': 1}}
    run_job(stop_at=3, **settings)
    os.rename('run', 'moved')
    os.symlink('moved', 'link')
    run_job('link', stop_at=5, **settings)
    return files('moved')


def test_moved_folder_keeps_its_best_and_one_last_checkpoint():
    assert run_ranks(1, resume_in_a_moved_folder) == [['step=3.ckpt', 'step=5-last.ckpt']]


def resume_beside_other_files():
    scores, manager = {step: 20 - step for step in range(20)}, {'resume_if_exists': False}
    run_job(stop_at=4, scores=scores, max_epochs=5, saving={'save_top_k': 2}, manager=manager)
    own = {*FOLDER.iterdir()}
    [last] = FOLDER.glob('*last.ckpt')
    shutil.copytree(FOLDER, 'copy', ignore=shutil.ignore_patterns('*last.ckpt'))
    shutil.move('copy', FOLDER / 'keep')
    theirs = {'dirpath': os.path.abspath(FOLDER), 'filename': 'other-{score}-{epoch}', 'save_top_k': 2}
    run_job('other', {6: 8, 8: 7}, max_epochs=4, saving=theirs, manager=manager)
    others = {*FOLDER.rglob('*.ckpt')} - own
    manager['resume_from_checkpoint'] = os.path.abspath(last)
    job = run_job(scores=scores, max_epochs=5, saving={'save_top_k': 2}, manager=manager)
    deleted = [path for path in others if not path.exists()]
    return len(others), deleted, [score < 16 for score in job.top_k.values()]


def test_copies_and_other_runs_files_are_not_deleted():
    assert run_ranks(1, resume_beside_other_files) == [(5, [], [True, True])]


def checkpoints_mapped_after_resuming():
    mapped = []
    run_job(stop_at=3, **EACH_STEP)
    look = hooks(on_train_batch_start=lambda _: mapped.append(Path('/proc/self/maps').read_text().count('.ckpt')))
    run_job(stop_at=4, callbacks=[look], **EACH_STEP)
    return mapped


def test_resumed_job_maps_no_checkpoint():
    """A mapped file that is truncated, or deleted on another machine, kills the process that reads it."""
    assert run_ranks(1, checkpoints_mapped_after_resuming) == [[0]]
