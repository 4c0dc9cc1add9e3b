"""A pytest plugin: which tests also run on a GPU or on stock, and which are left to `make test-all`."""

import re

import pytest
import torch

from tests.fork.made_up import ROOT
from tests.fork.stock import on_stock
from tests.multirank import client
from tests.multirank.devices import CPU, GPU, ranks_on
from tests.multirank.simulated_gpu import SIMULATED_GPU


def listed_in(name):
    """Lists and not markers, since exported tests may carry only upstream's markers."""
    lines = (ROOT / "tests/fork" / name).read_text().splitlines()
    return re.compile("|".join(line for line in lines if line and not line.startswith("#")))


SLOW, ON_EACH_DEVICE, ON_STOCK_TOO = map(listed_in, ["slow.txt", "on_each_device.txt", "on_stock_too.txt"])
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
DEVICES = [
    pytest.param(CPU, id=pytest.HIDDEN_PARAM),
    pytest.param(SIMULATED_GPU, id="simulated_gpu"),
    pytest.param(GPU, id="real_gpu", marks=NEEDS_GPU),
]


@pytest.fixture(autouse=True)
def rank_device(request):
    with ranks_on(getattr(request, "param", CPU)):
        yield


@pytest.fixture(autouse=True)
def rank_nemo(request, monkeypatch):
    if getattr(request, "param", None) == "stock":
        server_for = client._server_for
        monkeypatch.setattr(client, "_server_for", lambda _, *rest: server_for(on_stock()["preload"], *rest))


@pytest.hookimpl(trylast=True)  # so that the device ends a test's id
def pytest_generate_tests(metafunc):
    if ON_STOCK_TOO.search(metafunc.definition.nodeid):
        metafunc.parametrize("rank_nemo", [pytest.param("fork", id=pytest.HIDDEN_PARAM), "stock"], indirect=True)
    if metafunc.definition.nodeid.startswith("tests/fork/gpu/"):
        metafunc.parametrize("rank_device", DEVICES[1:], indirect=True)
    elif ON_EACH_DEVICE.search(metafunc.definition.nodeid):
        metafunc.parametrize("rank_device", DEVICES, indirect=True)


def pytest_addoption(parser):
    parser.addoption("--without-slow", action="store_true", help="leave out the tests that tests/fork/slow.txt names")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--without-slow"):
        config.hook.pytest_deselected(items=[item for item in items if SLOW.search(item.nodeid)])
        items[:] = [item for item in items if not SLOW.search(item.nodeid)]
