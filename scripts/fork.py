#!/usr/bin/env python3
"""Maintains the patch series. See docs/maintaining.md, or run with --help."""

import sys
from pathlib import Path

from forklib.cli import main

if __name__ == "__main__":
    sys.exit(main(Path(__file__).resolve().parents[1], sys.argv[1:]))
