# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import shutil
from pathlib import Path

import pytest
import soundfile

from tests.collections.asr.fine_tuning.kit import check_each
from tests.collections.asr.transcription.kit import cut_short, enhancer, files_of

pytestmark = pytest.mark.integration


def process(files):
    model = enhancer()
    for folder in 'ab':
        Path(folder).mkdir()
    inputs = [shutil.copy(files[0], 'a/same.wav'), shutil.copy(files[1], 'b/same.wav')]
    try:
        outputs = model.process(inputs, 'out', num_workers=0)
    except ValueError as error:
        assert 'input_dir' in str(error)
        outputs = model.process(inputs, 'out', num_workers=0, input_dir='.')
    lengths = [[soundfile.info(path).frames for path in paths] for paths in (inputs, outputs)]
    assert lengths[0] == lengths[1], 'one output replaced another'
    with pytest.raises(Exception, match=r'cut\.flac'):
        model.process([files[0], cut_short(files[0])], 'out', num_workers=0, batch_size=2)


def test_no_output_replaces_another(corpus):
    check_each(process, [files_of(corpus.rows)])
