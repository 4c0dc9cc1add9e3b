# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Freeing a pinned tensor in a forked worker calls CUDA. Here a finaliser on a CPU tensor stands for that call."""

import functools
import gc
import json
import os
import weakref

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import DataLoader

from nemo.collections.asr.data.audio_to_text import AudioToCharDataset
from nemo.collections.common.data.lhotse import get_lhotse_dataloader_from_config

pytestmark = [pytest.mark.unit, pytest.mark.skipif(not hasattr(os, 'fork'), reason='needs fork')]


class CutCount(torch.utils.data.Dataset):
    def __getitem__(self, cuts):
        return len(cuts)


@pytest.fixture(params=['plain', 'lhotse'])
def loader(request, tmp_path):
    audio, manifest = str(tmp_path / 'a.wav'), tmp_path / 'manifest.json'
    soundfile.write(audio, np.zeros(8000), 16000)
    manifest.write_text(json.dumps({'audio_filepath': audio, 'duration': 0.5, 'text': 'a'}))
    if request.param == 'plain':
        loader = DataLoader(AudioToCharDataset(str(manifest), ['a'], 16000), num_workers=1)
    else:
        config = {'manifest_filepath': str(manifest), 'batch_size': 1, 'num_workers': 1}
        loader = get_lhotse_dataloader_from_config(config, global_rank=0, world_size=1, dataset=CutCount())
    loader.multiprocessing_context = 'fork'
    return loader


def leave_garbage(folder, name):
    """A tensor that only the collector can free. The process that frees it leaves a file with its id."""
    cycle = [torch.ones(1)]
    cycle.append(cycle)
    weakref.finalize(cycle[0], lambda: (folder / f'{name}-{os.getpid()}').touch())


def freed_by(folder, name):
    return ['parent' if path.name == f'{name}-{os.getpid()}' else 'worker' for path in folder.glob(f'{name}-*')]


def collect_in_worker(folder, worker_id):
    leave_garbage(folder, 'own')
    gc.collect()
    (folder / 'enabled').write_text(str(gc.isenabled()))


@pytest.mark.parametrize('enabled', [True, False])
def test_worker_frees_its_own_garbage_and_none_of_its_parents(tmp_path, request, loader, enabled):
    request.addfinalizer(functools.partial(gc.set_threshold, *gc.get_threshold()))
    request.addfinalizer(gc.enable)
    gc.set_threshold(10**9)  # or the parent might collect before it forks
    if not enabled:
        gc.disable()
    loader.worker_init_fn = functools.partial(collect_in_worker, tmp_path)
    leave_garbage(tmp_path, 'inherited')
    assert len(list(loader)) == 1
    gc.collect()
    assert freed_by(tmp_path, 'inherited') == ['parent'], "a worker freed its parent's tensor"
    assert freed_by(tmp_path, 'own') == ['worker']
    assert (tmp_path / 'enabled').read_text() == str(gc.isenabled()) == str(enabled)
