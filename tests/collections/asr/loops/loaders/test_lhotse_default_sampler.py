# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.ranks.runs import run_trainer, scored_by, trained_on
from tests.collections.asr.tiny_models import build_trainer
from tests.multirank import RankFailed, run_ranks

pytestmark = pytest.mark.integration
DEFAULT = {'use_distributed_sampler': True}


def test_lhotse_loaders_work_with_the_default(corpus):
    data = {'train_ds': corpus.lhotse(16), 'validation_ds': corpus.lhotse(8)}
    runs = run_ranks(2, run_trainer, 'ctc', 'fit', DEFAULT, **data)
    assert sorted(trained_on(runs, 0)) == corpus.ids(16)
    assert scored_by(runs) == corpus.ids(8)


def test_plain_loader_beside_a_lhotse_one_is_still_split(corpus):
    data = {'train_ds': corpus.plain(16), 'validation_ds': corpus.lhotse(8)}
    runs = run_ranks(2, run_trainer, 'ctc', 'fit', DEFAULT, **data)
    assert sorted(trained_on(runs, 0)) == corpus.ids(16)


def fit_a_model_built_without_its_trainer(data):
    build_trainer(**DEFAULT).fit(build('ctc', train_ds=data))


def test_training_loader_built_for_one_rank_is_refused(corpus):
    with pytest.raises(RankFailed, match=r'built for rank 0 of 1.*set_trainer'):
        run_ranks(2, fit_a_model_built_without_its_trainer, corpus.lhotse(16))


def classes_around_a_run(data):
    from nemo.utils.exp_manager import configure_no_restart_validation_training_loop

    def classes():
        return [type(host) for host in (trainer._data_connector, trainer.fit_loop.epoch_loop, trainer.validate_loop)]

    trainer = build_trainer(limit_val_batches=0)
    configure_no_restart_validation_training_loop(trainer)
    before = classes()
    trainer.fit(build('ctc', trainer, train_ds=data))
    return before == classes()


def test_trainer_is_left_as_it_was(corpus):
    assert run_ranks(1, classes_around_a_run, corpus.lhotse(4)) == [True]
