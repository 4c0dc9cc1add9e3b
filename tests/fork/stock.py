"""Runs ranks on stock NeMo."""

import sys
from functools import partial
from typing import Any

from forklib import upstream
from tests.fork.made_up import ROOT


def import_from(folder):
    sys.path.insert(0, str(folder))


def on_stock() -> dict[str, Any]:
    """The keyword argument that makes run_ranks use stock."""
    return {"preload": partial(import_from, upstream.unpack_stock(ROOT))}
