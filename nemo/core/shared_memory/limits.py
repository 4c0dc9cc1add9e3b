# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""How much memory a node's processes may use, and how many ranks share it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import torch

__all__ = ['memory_limit', 'ranks_on_this_node']


def memory_limit(root: Path = Path('/')) -> int | None:
    """The least of the machine's memory and the limits of this process's cgroups, in bytes. None off Linux."""
    limits = []
    with suppress(OSError):
        limits += [1024 * int(size) for size in re.findall(r'MemTotal:\s*(\d+)', (root / 'proc/meminfo').read_text())]
        for file in _limit_files(root):
            with suppress(OSError, ValueError):  # no such controller here, or "max"
                limits.append(int(file.read_text()))
    return min(limits, default=None)


def ranks_on_this_node(world_size: int) -> int:
    """By the launcher's word. Lightning's own says nothing to the first rank, which then assumes one for each GPU."""
    for variable in ('LOCAL_WORLD_SIZE', 'SLURM_NTASKS_PER_NODE', 'OMPI_COMM_WORLD_LOCAL_SIZE'):
        if (value := os.environ.get(variable, '')).isdigit():
            return max(1, min(int(value), world_size))
    return max(1, min(torch.cuda.device_count() or world_size, world_size))


def _limit_files(root: Path) -> Iterator[Path]:
    """A scheduler sets its limit on an ancestor, and a container sees its own group as the top one."""
    for line in (root / 'proc/self/cgroup').read_text().splitlines():
        _, controllers, path = line.split(':', 2)
        group = PurePosixPath(path.lstrip('/'))
        for ancestor in (group, *group.parents):
            if not controllers:
                yield root / 'sys/fs/cgroup' / ancestor / 'memory.max'
            elif 'memory' in controllers.split(','):
                yield root / 'sys/fs/cgroup/memory' / ancestor / 'memory.limit_in_bytes'
