# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Projects the host memory that a node's ranks and loaders hold. The model's own is not part of it."""

import mmap
from collections import Counter
from multiprocessing import get_all_start_methods
from pathlib import Path
from typing import Any

from nemo.collections.common.data.lhotse.buffer_memory import buffer_advice
from nemo.doctor.config.plan import Plan
from nemo.doctor.report import Finding, Report, table

__all__ = ['GIB', 'own_size', 'project']


GIB = 2**30
# The bounds to which the manifests' storage is held.
_SIZE_FACTOR, _BYTES_A_ROW_A_RANK = 1.3, 64
_FORKED_WORKER = 32 * 2**20
_FIXES = {
    'processes': "Use fewer workers, or the fork start method.",
    'manifests': "Drop the manifests' unused fields, or shard them.",
    'batches': "Lower num_workers, prefetch_factor or max_duration.",
    'buffers': "Lower shuffle_buffer_size or num_workers.",
}


def own_size() -> int:
    """The bytes that this process doesn't share with others."""
    try:
        resident, of_files = map(int, Path('/proc/self/statm').read_text().split()[1:3])
    except OSError:
        return GIB // 2  # about what Linux gives
    return (resident - of_files) * mmap.PAGESIZE


def project(loaders: list[tuple[Plan, Any]], devices: int, process: int, spawns: bool, limit: int | None) -> Report:
    """Every loader is counted as running. ``process`` is the size of one that has imported NeMo."""
    parts: Counter[str] = Counter(dict.fromkeys(_FIXES, 0) | {'processes': devices * process})
    findings = []
    for plan, config in loaders:
        workers = config.get('num_workers') or 0
        method = config.get('multiprocessing_context') or ('spawn' if spawns else get_all_start_methods()[0])
        parts['processes'] += devices * workers * (_FORKED_WORKER if method == 'fork' else process)
        parts['manifests'] += int(_SIZE_FACTOR * plan.held_bytes) + _BYTES_A_ROW_A_RANK * plan.held_rows * devices
        in_flight = 1 + workers * (1 + (config.get('prefetch_factor') or 2))
        parts['batches'] += int(devices * in_flight * plan.batch_seconds * (config.get('sample_rate') or 16000) * 4)
        readers = devices * max(1, workers)
        parts['buffers'] += int(readers * sum(buffer.size for buffer in plan.buffers))
        if advice := buffer_advice(plan.buffers, readers, limit):
            cause, _, fix = advice.rpartition('. ')
            findings.append(Finding(plan.name, cause, fix))
    total = parts.total()
    if limit is not None and total > limit:
        cause = f"a node needs about {total / GIB:,.1f} GiB without the model, and may use {limit / GIB:,.1f}"
        findings.append(Finding('host memory', cause, _FIXES[parts.most_common(1)[0][0]]))
    sizes = {**parts, 'total': total, 'limit': limit}
    rows = [(name, f'{size / GIB:,.2f}') for name, size in sizes.items() if size is not None]
    return Report(
        {'node_memory_bytes': sizes}, ['', *table(("A node's memory, without the model", 'GiB'), *rows)], findings
    )
