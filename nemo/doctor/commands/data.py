# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Every bad sample that training would meet, and how long the rest are."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager

from nemo.doctor.report import Report

__all__ = ['add_arguments', 'run']


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's options."""
    add = parser.add_argument
    add(
        'manifests',
        nargs='+',
        metavar='RECIPE|MANIFEST',
        help="a recipe's YAML file, then its overrides. Or NeMo manifests, as files or patterns such as "
        "'manifest_{0..511}.json'; Lhotse's cut manifests; Shar folders; input_cfg files",
    )
    add(
        '--tars',
        nargs='+',
        action='append',
        default=[],
        metavar='TAR',
        help="a tarred set's shards, if they aren't beside its manifest. Once for all, or once for each MANIFEST",
    )
    add('--decode', action='store_true', help="decode all audio, and not only the headers")
    add('--tokenizer', metavar='PATH', help="a SentencePiece model, its folder or a .nemo file: also check the tokens")
    add('--write-clean', metavar='OUT', help="write the lines without faults to this file")
    add('--jobs', type=_positive, default=_cores(), help="the number of processes (default: %(default)s)")
    add = parser.add_argument_group("for manifests that are named without their recipe").add_argument
    add('--min-duration', type=float, metavar='SECONDS')
    add('--max-duration', type=float, metavar='SECONDS')
    add('--channel-selector', type=_channel, metavar='average|INDEX')
    add('--ctc-subsampling', type=_positive, default=1, metavar='FACTOR', help="for a model with a CTC loss")
    add('--lhotse', action='store_true', help="read NeMo manifests as use_lhotse=true does")
    add('--skip-missing-manifest-entries', action='store_true', help="with --lhotse, allow members without a row")


@contextmanager
def run(options: argparse.Namespace) -> Iterator[Report]:
    """Runs the command."""
    from nemo.doctor.quiet import quiet_imports

    with quiet_imports():
        from nemo.doctor.data.examine import examine

    with examine(options) as report:
        yield report


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number above 0")
    return int(text)


def _channel(text: str) -> str | int:
    if text != 'average' and not text.isdecimal():
        raise argparse.ArgumentTypeError("give average, or a channel's index")
    return text if text == 'average' else int(text)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else os.cpu_count() or 1
