# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import pytest

from tests.core.test_torch_bound import requirements_of

pytestmark = pytest.mark.unit


def test_install_gets_a_msgspec_that_decodes_lines():
    allowed = [list(wanted.specifier.filter(['0.17.0', '0.19.0'])) for wanted in requirements_of('msgspec')]
    assert allowed == [['0.19.0']], 'msgspec is not required'
