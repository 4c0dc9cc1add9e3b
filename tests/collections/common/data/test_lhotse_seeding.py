# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Building a Lhotse loader leaves a seed of the user's alone."""

import json
import random

import lightning.pytorch as pl
import numpy as np
import pytest
import torch

from nemo.collections.common.data.lhotse import get_lhotse_dataloader_from_config

pytestmark = pytest.mark.unit


@pytest.fixture(params=['single', 'multi_config'])
def draws_after_building(request, tmp_path, monkeypatch):
    for name in ('PL_GLOBAL_SEED', 'PL_SEED_WORKERS'):
        monkeypatch.setenv(name, '0')  # so that it is put back
        monkeypatch.delenv(name)
    manifest = tmp_path / 'manifest.json'
    manifest.write_text(json.dumps({'audio_filepath': 'a.wav', 'duration': 1, 'text': 'a'}))
    source = {'manifest_filepath': str(manifest), 'batch_size': 1}
    shared = {'multi_config': True, 'shard_seed': 0, 'shuffle': False, 'one': source, 'two': source}

    def draws(seed):
        config = {'seed': seed, **(source if request.param == 'single' else shared)}
        get_lhotse_dataloader_from_config(config, 0, 1, torch.utils.data.Dataset())
        return random.random(), np.random.rand(), torch.rand(1).item()

    return draws


def seed_by_hand(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


@pytest.mark.parametrize('set_seed', [pl.seed_everything, seed_by_hand])
def test_users_seed_is_kept(draws_after_building, set_seed):
    set_seed(7)
    expected = random.random(), np.random.rand(), torch.rand(1).item()
    set_seed(7)
    assert draws_after_building(0) == expected, "the user's seed was overwritten"


def test_run_without_a_seed_follows_the_config(draws_after_building):
    torch.seed()  # as in a new process
    first = draws_after_building(3)
    assert draws_after_building(4) != first == draws_after_building(3)
