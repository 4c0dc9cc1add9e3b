# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each

pytestmark = pytest.mark.integration

ENCODER = {'_target_': 'nemo.collections.asr.modules.conformer_encoder.ConformerEncoderAdapter'}


def load(is_training):
    from nemo.collections.common.parts.adapter_modules import LinearAdapterConfig

    source, model = (build('ctc', encoder=ENCODER) for _ in range(2))
    source.add_adapter('encoder:extra', LinearAdapterConfig(in_features=16, dim=4, dropout=0.5))
    source.save_adapters('adapters.pt')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD', '1')  # the file holds a config
        model.train(is_training).load_adapters('adapters.pt')
    assert len(model.state_dict()) == len(source.state_dict())
    with_dropout = [module.training for module in model.modules() if getattr(module, 'p', 0) == 0.5]
    assert with_dropout == [is_training], 'the adapter is in another mode than its model'


def test_loaded_adapter_takes_the_mode_of_its_model():
    check_each(load, [False, True])
