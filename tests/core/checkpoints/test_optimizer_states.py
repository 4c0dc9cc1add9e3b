# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

from pathlib import Path

import pytest

from tests.core.checkpoints.jobs import files, managed_trainer, run_job
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration

LIMITED = {'save_last_n_optim_states': 1}


def train_beside_a_subfolder(ema):
    Path('run/checkpoints/.ipynb_checkpoints').mkdir(parents=True)
    job = run_job(saving=LIMITED | {'save_top_k': 1}, manager={'ema': {'enable': ema}})
    return job.last_step, files(), Path('run/nemo_error_log.txt').read_text()


@pytest.mark.parametrize('ema', [True, False], ids=['EMA', 'plain'])
def test_job_runs_and_says_that_plain_files_keep_their_states(ema):
    [(last_step, names, warnings)] = run_ranks(1, train_beside_a_subfolder, ema)
    assert (last_step, sum(name.endswith('last-EMA.ckpt') for name in names)) == (6, ema)
    assert warnings.count('save_last_n_optim_states=1 has no effect') == 1


def files_to_reload():
    from nemo.collections.common.callbacks import EMA
    from nemo.utils.callbacks import NeMoModelCheckpoint
    from tests.core.checkpoints.counter import Counter

    class OwnWay(NeMoModelCheckpoint):
        def _drop_optimizer_states(self, trainer, filepath, storage_options):
            reloaded.append(Path(filepath).name)

    reloaded = []
    trainer = managed_trainer('run', manager={'create_checkpoint_callback': False}, max_epochs=1)
    trainer.callbacks += [EMA(0.5), OwnWay(dirpath='run', save_last=True, prefix='model', **LIMITED)]
    OwnWay.CHECKPOINT_NAME_LAST = 'model-last'
    trainer.fit(Counter({'scores': {}, 'batches': 2}))
    return set(reloaded)


def test_the_model_is_reloaded_from_its_own_weights_and_not_the_averages():
    assert run_ranks(1, files_to_reload) == [{'model-last.ckpt'}]
