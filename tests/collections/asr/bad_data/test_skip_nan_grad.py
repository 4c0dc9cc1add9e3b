# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.bad_data.clips import data_set, good_clips
from tests.collections.asr.ranks.models import build
from tests.collections.asr.tiny_models import build_trainer
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def statistics_after_each_step(kind, data):
    from lightning.pytorch.callbacks import LambdaCallback

    seen = []

    def spoil(trainer, model, batch, index):
        if index == 1 and trainer.global_rank == 0:
            batch[0][0, 100] = float('nan')

    def look(trainer, model, *_):
        seen.append(model.encoder.layers[0].conv.batch_norm.running_mean.tolist())

    callback = LambdaCallback(on_train_batch_start=spoil, on_train_batch_end=look)
    trainer = build_trainer(callbacks=[callback], use_distributed_sampler=True, limit_val_batches=0)
    model = build(kind, trainer, train_ds=data, skip_nan_grad=True)
    trainer.fit(model)
    return seen, [name for name, value in model.state_dict().items() if not value.isfinite().all()]


@pytest.mark.parametrize('kind, world_size', [('ctc', 1), ('ctc', 2), ('rnnt', 1)])
def test_skipped_step_leaves_batch_norm_as_it_was(tmp_path, kind, world_size):
    data = data_set('plain', tmp_path, good_clips(tmp_path, 6 * world_size), batch_size=2)
    for (before, skipped, after), spoiled in run_ranks(world_size, statistics_after_each_step, kind, data):
        assert not spoiled, f'not finite: {spoiled}'
        assert before == skipped != after
