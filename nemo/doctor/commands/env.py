# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Which NeMo this folder imports, the versions around it, and which transducer loss will run."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

from nemo.doctor.report import Report

__all__ = ['add_arguments', 'run']


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's options."""
    parser.add_argument(
        '--trial', action='store_true', help="compile and launch the kernels in a child process, as training will"
    )


@contextmanager
def run(options: argparse.Namespace) -> Iterator[Report]:
    """Runs the command."""
    from nemo.doctor import install, loss_path

    first, second = install.examine(), loss_path.examine(options.trial)
    yield Report(first.facts | second.facts, [*first.lines, *second.lines], [*first.findings, *second.findings])
