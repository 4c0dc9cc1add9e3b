# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Calls the command, in a process of its own or in one that has already imported NeMo."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.multirank import run_ranks


class Answer(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def found(self, level='fault'):
        return [finding for finding in self.json['findings'] if finding['level'] == level]


def command(*arguments, **variables):
    line = [sys.executable, '-m', 'nemo.doctor', *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | variables, check=False)
    return Answer(done.returncode, done.stdout, done.stderr)


def assert_offers(name):
    answer = command(name, '--help')
    assert answer.status == 0 and '--json' in answer.out, f'no command checks the {name}'


def here(*arguments):
    from nemo.doctor.cli import main

    with tempfile.TemporaryDirectory() as folder:
        paths, kept = [Path(folder, 'out'), Path(folder, 'err')], [os.dup(1), os.dup(2)]
        for descriptor, path in enumerate(paths, 1):
            with path.open('w') as file:
                os.dup2(file.fileno(), descriptor)
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as refusal:
            status = refusal.code
        finally:
            sys.stderr.flush()
            for descriptor, original in enumerate(kept, 1):
                os.dup2(original, descriptor)
        return Answer(status, *(path.read_text() for path in paths))


def _in_turn(calls):
    return [here(*call) for call in calls]


def doctor(*calls):
    """Each call's answer."""
    return run_ranks(1, _in_turn, calls, patience=30)[0]
