# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What would stop a recipe at its start, how its data falls on ranks, and the host memory that it needs."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

from nemo.doctor.report import Report, WrongCall

__all__ = ['add_arguments', 'run']


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's options."""
    add = parser.add_argument
    add('recipe', metavar='RECIPE.yaml')
    add('overrides', nargs='*', default=[], help="as on the training script's command line")
    add('--devices', type=int, metavar='N', help="ranks on each node (default: trainer.devices)")
    add('--num-nodes', type=int, metavar='N', help="(default: trainer.num_nodes)")
    add('--node-memory', type=float, metavar='GIB', help="what a node may use (default: this machine's limit)")


@contextmanager
def run(options: argparse.Namespace) -> Iterator[Report]:
    """Runs the command."""
    from nemo.doctor.config.recipe import load_recipe
    from nemo.doctor.quiet import quiet_imports

    for name in ('devices', 'num_nodes', 'node_memory'):
        if vars(options)[name] is not None and not 0 < vars(options)[name] < float('inf'):
            raise WrongCall(f"--{name.replace('_', '-')} must be above 0.")
    with quiet_imports():
        recipe = load_recipe(options.recipe, options.overrides)
        from nemo.doctor.config.examine import examine

    yield examine(recipe, options.devices, options.num_nodes, options.node_memory)
