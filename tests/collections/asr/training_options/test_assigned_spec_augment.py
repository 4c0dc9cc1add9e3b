# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each
from tests.collections.asr.tiny_models import build_trainer

pytestmark = pytest.mark.integration

MASKS = {'_target_': 'nemo.collections.asr.modules.SpectrogramAugmentation', 'freq_masks': 1, 'freq_width': 2}


def with_own_forward(base):
    class Users(base):
        def forward(self, input_signal, input_signal_length):
            features, lengths = self.preprocessor(input_signal=input_signal, length=input_signal_length)
            features = self.spec_augment(input_spec=features, length=lengths)
            return super().forward(processed_signal=features, processed_signal_length=lengths)

    return Users


def fine_tune(kind, data):
    from omegaconf import OmegaConf

    trainer, calls = build_trainer(max_steps=2, limit_val_batches=0), []
    if kind == 'own forward':
        model = build('ctc', trainer, subclass=with_own_forward, train_ds=data)
    else:
        model = build(kind, trainer, train_ds=data, spec_augment=MASKS | {'freq_masks': 3})
    model.spec_augment = model.from_config_dict(OmegaConf.create(MASKS))  # as speech_to_text_finetune.py does
    with model.spec_augment.register_forward_hook(lambda *_: calls.append(1)):
        trainer.fit(model)
    assert len(calls) == 2, 'the augmentation was not applied once a step'
    if kind == 'ctc':
        model.save_to('model.nemo')
        assert model.restore_from('model.nemo', return_config=True).spec_augment.freq_masks == 1
        model.spec_augment = None
        assert model.spec_augmentation is None and model.cfg.spec_augment is None


def test_fine_tuning_scripts_block_is_applied(corpus):
    check_each(fine_tune, ['ctc', 'hybrid', 'canary'], corpus.lhotse(4, batch_size=2))


def test_subclass_that_applies_it_does_so_alone(corpus):
    check_each(fine_tune, ['own forward'], corpus.plain(4, batch_size=2))
