# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.collections.other_models.corpus import write_rows


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path, 12)
