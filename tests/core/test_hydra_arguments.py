# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

import argparse
import sys

import pytest

from nemo.core.config import hydra_runner

pytestmark = pytest.mark.unit


@pytest.fixture(autouse=True)
def checked_help(monkeypatch):
    """Gives an older argparse the check of Python 3.14, which looks for format fields in each help text."""
    add = argparse.ArgumentParser.add_argument

    def check(parser, action):
        if not isinstance(action.help, str | None):
            raise ValueError('badly formed help string')

    def add_and_check(parser, *args, **kwargs):
        parser._check_help(action := add(parser, *args, **kwargs))
        return action

    if sys.version_info < (3, 14):
        monkeypatch.setattr(argparse.ArgumentParser, '_check_help', check, raising=False)
        monkeypatch.setattr(argparse.ArgumentParser, 'add_argument', add_and_check)


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(*arguments):
        (tmp_path / 'recipe.yaml').write_text('steps: 1\n')
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, 'argv', ['train.py', f'--config-path={tmp_path}', *arguments])
        configs = []
        hydra_runner(config_name='recipe')(lambda config: configs.append(config))()
        return configs

    return run


def test_a_script_gets_its_overrides(run):
    assert run('steps=7', 'hydra/job_logging=none') == [{'steps': 7}]


def test_other_parsers_keep_the_check(run):
    with pytest.raises(SystemExit):
        run('--version')
    with pytest.raises(ValueError, match='badly formed help string'):
        argparse.ArgumentParser().add_argument('--steps', help=object())
