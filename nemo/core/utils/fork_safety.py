# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Keeps a forked process's garbage collector away from what it inherited.

A worker inherits its parent's uncollected reference cycles. Collecting one that holds a pinned or CUDA tensor calls
CUDA, which a forked process must not do. A collection also writes to every object it visits, which makes the worker
copy those pages. A ``worker_init_fn`` would be too late: any allocation after the fork can start a collection.
"""

import functools
import gc
import os
import threading

__all__ = ['freeze_heap_in_forked_children']


@functools.cache
def freeze_heap_in_forked_children() -> None:
    """Applies to every later fork. Children still collect their own objects, and the parent all of its."""
    if hasattr(os, 'register_at_fork'):
        pause = _CollectorPause()
        os.register_at_fork(before=pause.begin, after_in_parent=pause.end, after_in_child=pause.end_in_child)


class _CollectorPause:
    """Covers the fork handlers that were registered earlier, and so run in the child before this one."""

    def __init__(self) -> None:
        self._lock, self._was_enabled = threading.Lock(), True

    def begin(self) -> None:
        self._lock.acquire()  # or a second thread that forks would find the collector off, and leave it so
        self._was_enabled = gc.isenabled()
        gc.disable()

    def end(self) -> None:
        if self._was_enabled:
            gc.enable()
        self._lock.release()

    def end_in_child(self) -> None:
        gc.freeze()
        self.end()
