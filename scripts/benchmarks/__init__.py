"""The benchmarks. Each module has a `main`, which gives 1 if a target is missed."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ENTRY_POINT = ROOT / "scripts/benchmark.py"

sys.path.insert(0, str(ROOT))  # the models and data come from the tests' helpers
