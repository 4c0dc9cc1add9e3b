# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each
from tests.collections.asr.ranks.layouts import fingerprint

pytestmark = pytest.mark.integration


def mix(data, corpus):
    loader = build('ctc', train_ds=data)._train_dl
    found = {fingerprint(signal) for _, batch in zip(range(40), loader, strict=False) for signal in batch[0]}
    assert sorted(found) == corpus.ids(4)


def test_max_open_streams_mixes_plain_manifests(corpus):
    manifests = [[corpus.manifest(corpus.rows[:2])], [corpus.manifest(corpus.rows[2:4])]]
    check_each(mix, [corpus.lhotse(0, max_open_streams=1, shard_seed=0) | {'manifest_filepath': manifests}], corpus)
