"""Runs one benchmark. It prints a table, and exits with 1 if a target is missed."""

import argparse
import importlib
import sys

MODULES = {name: name for name in ("loss", "ranks", "guards", "workers", "sources", "doctor", "stalls", "resume")}
MODULES |= {"import": "imports"}
MODULES |= {name: f"{name}.measure" for name in ("joint", "memory")}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="`loss`, `joint` and `memory` have their own --help.")
    parser.add_argument("name", choices=MODULES)
    name = parser.parse_args(arguments[:1]).name
    if arguments[1:] and name not in ("loss", "joint", "memory") and arguments[1:] != ["serve"]:
        parser.error(f"{name} takes no arguments")
    return int(importlib.import_module(f"benchmarks.{MODULES[name]}").main(arguments[1:]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
