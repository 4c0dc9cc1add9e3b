# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The cu12 and cu13 extras, as pyproject.toml states them or, away from a checkout, as they were installed."""

import importlib.metadata
import importlib.util
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = [pytest.mark.unit, pytest.mark.parametrize('extra', ['cu12', 'cu13'])]


def requirements(extra):
    pyproject = Path(importlib.util.find_spec('nemo').origin).parents[1] / 'pyproject.toml'
    if pyproject.exists():
        toml = importlib.import_module('tomllib' if importlib.util.find_spec('tomllib') else 'tomli')
        lines = toml.loads(pyproject.read_text())['project']['optional-dependencies'][extra]
    else:
        lines = [line for line in importlib.metadata.requires('nemo_toolkit') if f'extra == "{extra}"' in line]
    return {requirement.name: requirement for requirement in map(Requirement, lines)}


def test_extra_asks_for_nothing_that_pypi_cannot_hold(extra):
    local_builds = [str(wanted) for wanted in requirements(extra).values() if '+' in str(wanted.specifier)]
    assert not local_builds, 'the extra cannot be installed from PyPI'


def test_extra_keeps_numpy_to_what_numba_cuda_can_compile_with(extra):
    wanted = requirements(extra)
    assert wanted['numba-cuda'].extras == {extra}
    allowed = list(wanted['numpy'].specifier.filter(['2.4.6', '2.5.0'])) if 'numpy' in wanted else None
    assert allowed == ['2.4.6'], 'the extra cannot be relied on to compile a kernel'
