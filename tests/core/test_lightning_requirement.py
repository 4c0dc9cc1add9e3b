# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import importlib.metadata
import importlib.util
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.unit


def test_no_extra_allows_a_lightning_that_cannot_resume():
    pyproject = Path(importlib.util.find_spec('nemo').origin).parents[1] / 'pyproject.toml'
    if pyproject.exists():
        toml = importlib.import_module('tomllib' if importlib.util.find_spec('tomllib') else 'tomli')
        extras = toml.loads(pyproject.read_text())['project']['optional-dependencies']
        lines = [line for extra in extras.values() for line in extra]
    else:
        lines = importlib.metadata.requires('nemo_toolkit')
    ranges = [one.specifier for one in map(Requirement, lines) if one.name == 'lightning']
    allowed = {version for one in ranges for version in one.filter(['2.2.2', '2.3.3', '2.4.0'])}
    assert allowed == {'2.4.0'}, 'a Lightning that cannot resume is allowed'
