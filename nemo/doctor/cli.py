# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Parses the command line, runs one command and prints its report."""

import argparse
import importlib
import os
import pkgutil
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import NoReturn, TextIO

from nemo.doctor import commands
from nemo.doctor.report import WrongCall, plain

__all__ = ['CLEAN', 'FAULTS', 'WRONG_CALL', 'main']


CLEAN, FAULTS, WRONG_CALL = 0, 1, 2


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(plain(message))


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    options = _parsed(list(sys.argv[1:] if arguments is None else arguments))
    try:
        with _only_the_report() as output, options.run(options) as report:
            found = report.write_json(output) if options.json else report.write_text(output)
    except WrongCall as error:
        print(f"nemo-doctor: {plain(str(error))}", file=sys.stderr)
        return WRONG_CALL
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as with `| head`
        return FAULTS
    return FAULTS if found else CLEAN


def _parsed(arguments: list[str]) -> argparse.Namespace:
    statuses = "The exit status is 0 if nothing is wrong, 1 if there are faults, and 2 for a wrong call."
    parser = _Parser(prog='nemo-doctor', description="Tells what is wrong before a job starts.", epilog=statuses)
    choices = parser.add_subparsers(required=True, metavar='COMMAND')
    for _, name, _ in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f'{commands.__name__}.{name}')
        command = choices.add_parser(name, help=module.__doc__, description=module.__doc__, epilog=statuses)
        command.add_argument('--json', action='store_true', help="print one JSON object, for scripts")
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    if arguments and arguments[0] in choices.choices:  # or an option would end the list of positional arguments
        return choices.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


@contextmanager
def _only_the_report() -> Iterator[TextIO]:
    """NeMo logs to standard output, and so may native code. All of that goes to standard error."""
    sys.stdout.flush()
    own = os.dup(1)
    os.dup2(2, 1)
    try:
        with (
            open(own, 'w', encoding=sys.stdout.encoding, errors='backslashreplace', closefd=False) as output,
            redirect_stdout(sys.stderr),
        ):
            yield output
    finally:
        os.dup2(own, 1)
        os.close(own)
