"""Settings for this repository's own test runs. Exported tests run without this file."""

import importlib.util
import os
import re
from pathlib import Path

import pytest
import torch

from forklib import assembly, upstream
from forklib.errors import ForkError
from tests.fork.stock import on_stock
from tests.multirank import client
from tests.multirank.devices import CPU, GPU, ranks_on
from tests.multirank.simulated_gpu import SIMULATED_GPU

ROOT = Path(__file__).resolve().parents[1]

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", WANDB_MODE="disabled")
os.environ.setdefault("OMP_NUM_THREADS", "1")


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


def pytest_sessionstart(session):
    """Refuses to test a NeMo other than the one that this checkout builds."""
    if hasattr(session.config, "workerinput"):  # xdist's controller has checked
        return
    spec = importlib.util.find_spec("nemo")
    if not spec or not spec.origin:
        raise pytest.UsageError("NeMo is not installed. Run `make install`, and use the Python in .venv.")
    site = Path(spec.origin).parents[1]
    try:
        stale = assembly.differences(assembly.assemble(ROOT, ROOT / upstream.CACHE), site)
    except ForkError as error:
        raise pytest.UsageError(str(error)) from None
    if stale:
        raise pytest.UsageError(
            f"The NeMo in {site} is stale: {', '.join(stale[:5])} not as this checkout builds it. Run `make install`. "
            "To test against stock, run `make reproduce`."
        )
