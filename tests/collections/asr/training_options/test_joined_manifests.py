# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.fine_tuning.kit import build, check_each
from tests.collections.asr.ranks.layouts import fingerprint

pytestmark = pytest.mark.integration


def read(manifests, corpus):
    loader = build('ctc', train_ds=corpus.lhotse(0) | {'manifest_filepath': manifests})._train_dl
    assert sorted(fingerprint(signal) for batch in loader for signal in batch[0]) == corpus.ids(5)


def test_manifests_joined_by_commas_are_read_once(corpus):
    check_each(read, [f'{corpus.manifest(corpus.rows[:2])},{corpus.manifest(corpus.rows[2:5])}'], corpus)


def test_name_may_have_a_comma(corpus):
    check_each(read, [corpus.manifest(corpus.rows[:5], name='one,two')], corpus)
