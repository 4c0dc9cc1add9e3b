# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import importlib.metadata
import importlib.util
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.unit


def names_in(extra):
    """As pyproject.toml states them or, away from a checkout, as they were installed."""
    pyproject = Path(importlib.util.find_spec('nemo').origin).parents[1] / 'pyproject.toml'
    if pyproject.exists():
        toml = importlib.import_module('tomllib' if importlib.util.find_spec('tomllib') else 'tomli')
        lines = toml.loads(pyproject.read_text())['project']['optional-dependencies'][extra]
        return {Requirement(line).name for line in lines}
    listed = map(Requirement, importlib.metadata.requires('nemo_toolkit'))
    return {one.name for one in listed if one.marker and one.marker.evaluate({'extra': extra})}


@pytest.mark.parametrize('extra', ['asr', 'all'])
def test_install_can_perturb_speed(extra):
    assert 'resampy' in names_in(extra), 'resampy is not required'
