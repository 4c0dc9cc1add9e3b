# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import importlib.metadata
import importlib.util
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.unit


def requirements():
    """As pyproject.toml states them or, away from a checkout, as they were installed."""
    pyproject = Path(importlib.util.find_spec('nemo').origin).parents[1] / 'pyproject.toml'
    if not pyproject.exists():
        return importlib.metadata.requires('nemo_toolkit')
    toml = importlib.import_module('tomllib' if importlib.util.find_spec('tomllib') else 'tomli')
    return toml.loads(pyproject.read_text())['project']['dependencies']


def test_install_gets_a_msgspec_that_decodes_lines():
    msgspec = [wanted for wanted in map(Requirement, requirements()) if wanted.name == 'msgspec']
    allowed = [list(wanted.specifier.filter(['0.17.0', '0.19.0'])) for wanted in msgspec]
    assert allowed == [['0.19.0']], 'msgspec is not required'
