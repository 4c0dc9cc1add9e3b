# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import io
import random
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.collections.asr.bad_data.clips import clip, data_set, good_clips, noise
from tests.collections.asr.ranks.models import build
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def is_shared_as_loaded(data):
    from lhotse import CutSet
    from torch.utils.data import DataLoader

    loader = build('ctc', train_ds=data).train_dataloader()
    batches = [CutSet.from_cuts(cuts) for cuts in loader.sampler]

    def load(cuts):
        return loader.dataset[cuts][0].is_shared()

    return set(DataLoader(batches, None, num_workers=1, collate_fn=load))


def test_a_worker_pads_into_shared_memory(tmp_path):
    data = data_set('lhotse', tmp_path, good_clips(tmp_path, 8))
    assert run_ranks(1, is_shared_as_loaded, data) == [{True}], 'the batch has to be copied once more'


def drawn_cut(rng, path, oddness):
    from lhotse import Recording

    def is_odd():
        return rng.random() < oddness

    samples = noise(rng.choice([0.25, 0.25 - 1 / 8000, rng.uniform(0.1, 0.3)])) * rng.random()
    container, subtype = rng.choice([('WAV', 'FLOAT'), ('FLAC', 'PCM_24')] if is_odd() else [('WAV', 'PCM_16')])
    stereo = np.stack([samples, samples[::-1]], 1)
    soundfile.write(file := io.BytesIO(), stereo if is_odd() else samples, 8000, subtype, format=container)
    (path := path.with_suffix(f'.{container.lower()}')).write_bytes(file.getvalue())
    cut = (
        Recording.from_bytes(file.getvalue(), path.stem) if rng.random() < 0.5 else Recording.from_file(path)
    ).to_cut()
    if cut.num_channels > 1 and rng.random() < 0.7:
        cut = cut.with_channels(1)
    if is_odd():
        cut = cut.truncate(offset=rng.choice([0, 0.01]), duration=rng.uniform(0.05, 0.08))
    if is_odd():
        cut = rng.choice([cut.perturb_speed(1.1), cut.perturb_volume(0.5), cut.pad(duration=0.31)])
    if is_odd():
        path.unlink()
    return cut


def compare_with_lhotse(folder):
    import lhotse.dataset
    import torch

    from nemo.collections.asr.data.collation import AudioSamples

    sizes = set()
    for seed in range(150):
        rng = random.Random(seed)
        oddness = rng.choice([0, 0.1, 0.3])
        drawn = [drawn_cut(rng, folder / f'{seed}-{index}', oddness) for index in range(4)]
        cuts = lhotse.CutSet.from_cuts(drawn)
        ours, theirs = (kind(fault_tolerant=True)(cuts) for kind in (AudioSamples, lhotse.dataset.AudioSamples))
        torch.testing.assert_close(ours[:2], theirs[:2], rtol=0, atol=0)
        described = [[(type(cut), cut.id, cut.duration) for cut in side[2]] for side in (ours, theirs)]
        assert described[0] == described[1], seed
        sizes.add(len(ours[0]))
    return sizes


def test_batches_are_lhotses(tmp_path):
    assert run_ranks(1, compare_with_lhotse, tmp_path)[0] >= {3, 4}


def reads_for(data):
    def so_far():
        return int(re.search(r'syscr: (\d+)', Path('/proc/self/io').read_text())[1])

    loader = build('ctc', train_ds=data).train_dataloader()
    [cuts] = loader.sampler
    loader.dataset[cuts]
    before = so_far()
    loader.dataset[cuts]
    return so_far() - before


@pytest.mark.skipif(not Path('/proc/self/io').exists(), reason="needs Linux's count of reads")
def test_reads_do_not_grow_with_the_length(tmp_path):
    short, long = (data_set('lhotse', tmp_path, [clip(tmp_path / f'{seconds}.wav', seconds)]) for seconds in (1, 15))
    assert run_ranks(1, reads_for, long) == run_ranks(1, reads_for, short), 'the file is read in small pieces'
