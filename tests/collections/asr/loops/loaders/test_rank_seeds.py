# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.models import build
from tests.collections.asr.tiny_models import build_trainer
from tests.core.checkpoints.jobs import hooks
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def first_draw(train, seed=None):
    import lightning.pytorch as pl
    import torch

    draws = []
    trainer = build_trainer(
        max_steps=1, callbacks=[hooks(on_train_start=lambda _: draws.append(torch.rand(1).item()))]
    )
    model = build('ctc', trainer)
    torch.seed() if seed is None else pl.seed_everything(seed)
    model.setup_training_data(train)
    trainer.fit(model)
    return draws[0]


def test_ranks_of_a_run_without_a_seed_draw_their_own_numbers_repeatably(corpus):
    first, second = run_ranks(2, first_draw, corpus.lhotse(8))
    assert first != second, 'the ranks draw the same numbers'
    assert run_ranks(2, first_draw, corpus.lhotse(8)) == [first, second]
    assert run_ranks(1, first_draw, corpus.lhotse(8)) == [first]


def test_users_seed_stays_on_every_rank(corpus):
    first, second = run_ranks(2, first_draw, corpus.lhotse(8), 5)
    assert first == second
