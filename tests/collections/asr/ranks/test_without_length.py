# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.tiny_models import build_trainer
from tests.multirank import RankFailed, run_ranks

pytestmark = pytest.mark.integration


def steps_and_schedule(kind, data, **settings):
    trainer = build_trainer(limit_val_batches=0, **settings)
    trainer.fit(build(kind, trainer, train_ds=data, optim={'sched': {'name': 'CosineAnnealing', 'warmup_steps': 1}}))
    return trainer.global_step, trainer.lr_scheduler_configs[0].scheduler.max_steps


@pytest.mark.parametrize('kind', ['ctc', 'rnnt', 'prompt', 'hybrid_prompt', 'canary', 'transformer'])
def test_tarred_lhotse_trains_with_max_steps_alone(corpus, capsys, kind):
    data = corpus.tarred([4, 4], use_lhotse=True)
    assert run_ranks(1, steps_and_schedule, kind, data, max_steps=3) == [(3, 3)]
    assert 'set trainer.limit_train_batches or val_check_interval' in capsys.readouterr().out


def test_schedule_in_epochs_follows_the_batch_limit(corpus):
    settings = {'max_epochs': 2, 'limit_train_batches': 3, 'accumulate_grad_batches': 2}
    assert run_ranks(1, steps_and_schedule, 'ctc', corpus.tarred([4, 4], use_lhotse=True), **settings) == [(4, 4)]


def test_schedule_without_any_length_names_the_settings(corpus):
    with pytest.raises(RankFailed, match=r'Set trainer\.max_steps, or set trainer\.limit_train_batches'):
        run_ranks(1, steps_and_schedule, 'ctc', corpus.lhotse(8))
