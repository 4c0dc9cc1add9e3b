# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import io
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.collections.asr.fine_tuning.kit import build, check_each
from tests.collections.asr.tone_corpus import SAMPLE_RATE

pytestmark = pytest.mark.integration

KEYS = {'audio_key': 'audio.array', 'text_key': 'text', 'sample_rate_key': 'audio.sampling_rate'}


def load(case):
    import datasets
    import pyarrow.parquet

    is_streamed, selector = case
    sys.modules['torchcodec'] = None
    datasets.config.HF_HUB_OFFLINE, datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = True, False
    datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0
    datasets.config.HF_DATASETS_CACHE = Path('cache').resolve()
    stereo, content = np.random.default_rng(0).uniform(-0.5, 0.5, (4000, 2)), io.BytesIO()
    soundfile.write(content, stereo, SAMPLE_RATE, format='FLAC')
    Path('clip.flac').write_bytes(content.getvalue())
    audio = [{'bytes': content.getvalue(), 'path': None}, {'bytes': None, 'path': str(Path('clip.flac').resolve())}]
    schema = datasets.Features(audio=datasets.Audio(), text=datasets.Value('string')).arrow_schema
    Path('set').mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table({'audio': audio, 'text': ['do'] * 2}, schema), 'set/train.parquet')
    source = {'path': 'set', 'split': 'train', 'streaming': is_streamed, 'cache_dir': 'cache'}
    data = {'manifest_filepath': 'hf', 'sample_rate': SAMPLE_RATE, 'batch_size': 2, 'shuffle': False, **KEYS}
    data.update(hf_data_cfg=source, streaming=is_streamed, channel_selector=selector)
    signals, *_ = next(iter(build('ctc', train_ds=data)._train_dl))
    np.testing.assert_allclose(signals, [stereo.mean(axis=1) if selector is None else stereo[:, 1]] * 2, atol=1e-4)


def test_audio_is_read_without_torchcodec():
    check_each(load, [(False, None), (True, None), (False, 1)])
