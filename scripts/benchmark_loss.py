"""The earlier name of `benchmark.py loss`, which is run by hand on GPU machines that have no make."""

import sys

from benchmark import main

if __name__ == "__main__":
    sys.exit(main(["loss", *sys.argv[1:]]))
