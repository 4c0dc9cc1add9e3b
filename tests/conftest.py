"""Settings for this repository's own test runs. Exported tests run without this file."""

import importlib.util
import os
from pathlib import Path

import pytest

from forklib import assembly, upstream
from forklib.errors import ForkError

ROOT = Path(__file__).resolve().parents[1]

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", WANDB_MODE="disabled")
os.environ.setdefault("OMP_NUM_THREADS", "1")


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
