# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.asr.ranks.layouts import Corpus


@pytest.fixture(scope='session')
def corpus(tmp_path_factory):
    return Corpus(tmp_path_factory.mktemp('corpus'), size=6)
