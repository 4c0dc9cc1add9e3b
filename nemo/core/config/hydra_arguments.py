# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Builds Hydra's parser of the command line on any Python."""

from argparse import ArgumentParser
from unittest import mock

from hydra._internal.utils import get_args_parser

__all__ = ['hydra_argument_parser']


def hydra_argument_parser() -> ArgumentParser:
    """Python 3.14 checks each help text as it is added, and refuses one that Hydra 1.3 makes only on demand."""
    with mock.patch.object(ArgumentParser, '_check_help', create=True):
        return get_args_parser()
