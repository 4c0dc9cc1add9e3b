# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Runs tasks in other processes, a few at a time, and survives one that crashes its process."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

__all__ = ['Task', 'outcomes']


Task = TypeVar('Task')
_work: Callable[[Any], Any]


def outcomes(
    work: Callable[[Task], Any], tasks: Iterable[Task], jobs: int, halves: Callable[[Task], list[Task]]
) -> Iterator[tuple[Task, Any]]:
    """Each task with its result, in order. One that crashes is halved until it can't be, and then has None."""
    waiting = iter(tasks)
    while True:
        started: deque[Task] = deque()
        futures: deque[Future[Any]] = deque()
        with suppress(BrokenProcessPool), _pool(work, jobs) as pool:
            while True:
                while len(futures) < 2 * jobs and (task := next(waiting, None)) is not None:
                    started.append(task)
                    futures.append(pool.submit(_run, task))
                if not futures:
                    return
                result = futures.popleft().result()
                yield started.popleft(), result
        for suspect in started:
            yield from _alone(work, suspect, halves)


def _alone(work: Callable[[Task], Any], task: Task, halves: Callable[[Task], list[Task]]) -> list[tuple[Task, Any]]:
    with suppress(BrokenProcessPool), _pool(work, 1) as pool:
        return [(task, pool.submit(_run, task).result())]
    return [outcome for half in halves(task) for outcome in _alone(work, half, halves)] or [(task, None)]


@contextmanager
def _pool(work: Callable[[Any], Any], jobs: int) -> Iterator[ProcessPoolExecutor]:
    # A forked process needn't import NeMo again.
    context = multiprocessing.get_context('fork' if hasattr(os, 'sched_getaffinity') else None)
    earlier = set(multiprocessing.active_children())
    with ProcessPoolExecutor(jobs, context, _start, (work,)) as pool:
        try:
            yield pool
        except BaseException:
            for process in set(multiprocessing.active_children()) - earlier:  # a shard may take minutes
                process.kill()
            raise


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(task: Any) -> Any:
    return _work(task)
