# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import contextlib
import pickle

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each, same_weights
from tests.collections.asr.tiny_models import build_trainer

pytestmark = pytest.mark.integration


def start_from(kind, checkpoint):
    from omegaconf import OmegaConf

    model = build(kind)
    model.maybe_init_from_pretrained_checkpoint(OmegaConf.create({'init_from_ptl_ckpt': checkpoint}))
    return model


def train_and_load(kind, data):
    import torch
    from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

    saver = ModelCheckpoint(kind, monitor='val_wer')
    trainer = build_trainer(
        enable_checkpointing=True, callbacks=[saver, EarlyStopping('val_wer')], max_time='00:01:00:00'
    )
    optim = {'name': 'adamw', 'betas': [0.9, 0.98], 'sched': {'name': 'CosineAnnealing', 'warmup_steps': 0}}
    model = build(kind, trainer, train_ds=data, validation_ds=data, optim=optim)
    model.change_decoding_strategy(model.cfg.decoding)  # brings dataclasses and annotations into the config
    trainer.fit(model)
    allowed = set(torch.serialization.get_safe_globals())
    for checkpoint in saver.best_model_path, {'all': {'path': saver.best_model_path}}:
        assert same_weights(start_from(kind, checkpoint), model)
    assert set(torch.serialization.get_safe_globals()) == allowed


def test_own_checkpoint_loads(corpus):
    check_each(train_and_load, ['ctc'], corpus.plain(2))


def load_every_config(prefix):
    import dataclasses
    import sys

    import torch
    from omegaconf import OmegaConf

    from nemo.core.checkpoints.safe_load import load_ptl_checkpoint

    configs = {}
    for name in [name for name in sys.modules if name.startswith(prefix)]:
        for cls in list(vars(sys.modules[name]).values()):
            if type(cls) is type and dataclasses.is_dataclass(cls) and cls.__name__.endswith(('Config', 'Params')):
                # What OmegaConf rejects can't be part of a model's config.
                with contextlib.suppress(Exception):
                    configs[f'{cls.__module__}.{cls.__name__}'] = OmegaConf.structured(cls)
    assert len(configs) > 50
    torch.save(configs, 'configs.ckpt')
    assert load_ptl_checkpoint('configs.ckpt') == configs


def test_any_of_nemos_config_classes_loads():
    check_each(load_every_config, ['nemo.'])


class Foreign:
    def __getstate__(self):
        return {'harmless': True}

    def __setstate__(self, state):
        open('built', 'w').close()


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def load_foreign(_):
    import operator
    import os

    import torch
    from omegaconf import DictConfig

    from nemo.collections.asr.parts.utils.rnnt_utils import Hypothesis

    weights = build('ctc').state_dict()
    for extra, message in [
        (Hypothesis(0.0, []), 'rnnt_utils.Hypothesis'),
        (Call(operator.getitem, ([1], 0)), 'Only annotations'),
        (Call(type, (1,)), "Only None's type"),
        (Foreign(), r'other\.ckpt was not loaded: it refers to \S+\.Foreign, .*safe_globals'),
    ]:
        torch.save({'state_dict': weights, 'config': DictConfig({'a': 1}), 'extra': extra}, 'other.ckpt')
        with pytest.raises(pickle.UnpicklingError, match=message):
            start_from('ctc', 'other.ckpt')
    assert not os.path.exists('built')
    with torch.serialization.safe_globals([Foreign, DictConfig]):
        start_from('ctc', 'other.ckpt')
        assert {Foreign, DictConfig} <= set(torch.serialization.get_safe_globals())
    assert os.path.exists('built')


def test_other_types_are_refused_until_the_caller_allows_them():
    check_each(load_foreign, [None])
