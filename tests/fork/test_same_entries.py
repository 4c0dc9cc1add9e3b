"""A collection reads as stock's does, whatever its manifests, parser and filters."""

import pytest

from tests.collections.common.manifest.drawn_collections import drawn_collections
from tests.fork.stock import on_stock
from tests.multirank import run_ranks

pytestmark = pytest.mark.integration


def test_entries_order_and_mapping_are_stocks(tmp_path):
    fork, stock = (run_ranks(1, drawn_collections, range(30), tmp_path, **side)[0] for side in ({}, on_stock()))
    assert sum(map(len, stock)) > 5000
    for seed, (ours, theirs) in enumerate(zip(fork, stock, strict=True)):
        assert ours == theirs, f"seed {seed}"
