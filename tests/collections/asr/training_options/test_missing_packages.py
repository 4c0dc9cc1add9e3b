# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import importlib.util
import os
import sys

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each
from tests.collections.asr.tone_corpus import SAMPLE_RATE

pytestmark = pytest.mark.integration

SPEED = {'sr': SAMPLE_RATE, 'resample_type': 'kaiser_fast', 'min_speed_rate': 2, 'max_speed_rate': 2}
NEEDS = {
    'pip install resampy': {'augmentor': {'speed': SPEED | {'prob': 1.0}}},
    'install sox': {'augmentor': {'transcode_aug': {'prob': 0.1}}},
    'pip install pyloudnorm': {'use_lhotse': True, 'concatenate_samples': True},
    'pip install torchaudio': {'use_lhotse': True, 'rir_enabled': True},
    None: {'augmentor': {'speed': SPEED | {'prob': 0.0}, 'transcode_aug': {'prob': 0.0}}},
}


def set_up_without(advice, data):
    from omegaconf import OmegaConf

    model, error = build('ctc'), None
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('PATH', os.devnull)
        for name in 'resampy', 'pyloudnorm', 'torchaudio':
            patch.setitem(sys.modules, name, None)
        try:
            model.setup_training_data(OmegaConf.create(data | NEEDS[advice]))
        except ImportError as raised:
            error = raised
    assert advice in str(error) if advice else error is None, 'set-up did not say what to install'


def test_set_up_says_what_to_install(corpus):
    check_each(set_up_without, list(NEEDS), corpus.plain(2))


def perturb(data):
    plain, slowed = (build('ctc', train_ds=data | more)._train_dl for more in ({}, NEEDS['pip install resampy']))
    assert next(iter(slowed))[1].tolist() == (2 * next(iter(plain))[1]).tolist()


@pytest.mark.skipif(not importlib.util.find_spec('resampy'), reason='needs resampy')
def test_speed_is_perturbed(corpus):
    check_each(perturb, [corpus.plain(2)])
