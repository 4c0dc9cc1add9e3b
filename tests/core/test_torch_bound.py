# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The torch requirement, as pyproject.toml states it or, away from a checkout, as it was installed."""

import importlib.metadata
import importlib.util
import re
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.unit


def requirements_of(name):
    pyproject = Path(importlib.util.find_spec('nemo').origin).parents[1] / 'pyproject.toml'
    if pyproject.exists():
        toml = importlib.import_module('tomllib' if importlib.util.find_spec('tomllib') else 'tomli')
        lines = toml.loads(pyproject.read_text())['project']['dependencies']
    else:
        lines = [line for line in importlib.metadata.requires('nemo_toolkit') if not re.search(r'\bextra\b', line)]
    return [wanted for wanted in map(Requirement, lines) if wanted.name == name]


def test_install_gets_no_torch_without_jit_script():
    (torch,) = requirements_of('torch')
    assert list(torch.specifier.filter(['2.15.0', '2.16.0'])) == ['2.15.0'], 'NeMo cannot be imported with 2.16'
