# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Keeps the libraries' own messages out of a report."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ['caught_warnings', 'quiet_imports']


@contextmanager
def quiet_imports() -> Iterator[None]:
    """Importing the collections logs nothing that concerns the user's data."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            yield
    finally:
        logging.disable(logging.NOTSET)


@contextmanager
def caught_warnings() -> Iterator[list[str]]:
    """Collects what NeMo warns of, and prints none of its log. That could hold terminal codes from a manifest."""
    from nemo.utils import logging as nemo_logging

    caught: list[str] = []

    def catch(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and len(caught) < 100:
            caught.append(record.getMessage())
        return False

    nemo_logging._logger.addFilter(catch)
    try:
        yield caught
    finally:
        nemo_logging._logger.removeFilter(catch)
