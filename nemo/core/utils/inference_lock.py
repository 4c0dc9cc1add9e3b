# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Lets threads share a model, by running its inference methods one at a time.

Those methods switch the model's mode, featurizer and decoder, and switch them back. Under another thread's call,
that turns dropout on.
"""

import functools
import inspect
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar, cast

from nemo.core.utils.module_state import preserved_state
from nemo.utils import logging

__all__ = ['one_call_at_a_time']


_Method = TypeVar('_Method', bound=Callable[..., Any])


class _Calls:
    """The calls in progress. They are kept apart from the models, which have to pickle."""

    def __init__(self) -> None:
        self.reset()
        if hasattr(os, 'register_at_fork'):
            os.register_at_fork(after_in_child=self.reset)  # the threads that hold locks aren't copied

    def reset(self) -> None:
        self._guard = threading.RLock()  # the garbage collector may close a generator while this is held
        self._locks: weakref.WeakValueDictionary[int, threading.RLock] = weakref.WeakValueDictionary()
        self._callers: list[object] = []
        self._level, self._have_overlapped = 0, False

    @contextmanager
    def joined(self, model: object, suspends: bool = False) -> Iterator[threading.RLock]:
        """Gives the model's lock.

        Each call lowers the process's log level, and restores what it found. Where threads or generators overlap,
        on different models too, the last to end restores what the first one found.
        """
        caller, callers = object() if suspends else threading.get_ident(), self._callers
        with self._guard:
            if not callers:
                self._level, self._have_overlapped = logging.get_verbosity(), False
            self._have_overlapped |= any(type(other) is type(caller) and other != caller for other in callers)
            callers.append(caller)
            lock = self._locks.setdefault(id(model), threading.RLock())
        try:
            yield lock
        finally:
            with self._guard:
                callers.remove(caller)
                if self._have_overlapped and not callers:
                    logging.set_verbosity(self._level)


class _Generators:
    """Those that are open on one model, and what the first of them found."""

    def __init__(self) -> None:
        self.count, self.first_state = 0, ExitStack()


_calls = _Calls()
_generators: weakref.WeakKeyDictionary[threading.RLock, _Generators] = weakref.WeakKeyDictionary()


def one_call_at_a_time(method: _Method) -> _Method:
    """Runs a model's method under the model's lock. A generator holds that only while it computes an item."""

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _calls.joined(self) as lock, lock:
            return method(self, *args, **kwargs)

    @functools.wraps(method)
    def generate(self: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with _calls.joined(self, suspends=True) as lock, _among_generators(self, lock) as step:
            yield from _stepped(method(self, *args, **kwargs), step)

    return cast(_Method, generate if inspect.isgeneratorfunction(method) else call)


@contextmanager
def _among_generators(model: Any, lock: threading.RLock) -> Iterator[Callable[[], Any]]:
    """Gives the context for each step. The model stays as inference needs it until the last generator ends."""

    @contextmanager
    def step() -> Iterator[None]:
        with lock, ExitStack() as stack:
            if others.count > 1:
                stack.enter_context(preserved_state(model))
            yield

    with lock:
        others = _generators.setdefault(lock, _Generators())
        if not others.count:
            others.first_state.enter_context(preserved_state(model))
        others.count += 1
    try:
        yield step
    finally:
        with lock:
            others.count -= 1
            if not others.count:
                others.first_state.close()


def _stepped(generator: Generator[Any, None, None], step: Callable[[], Any]) -> Iterator[Any]:
    try:
        while True:
            with step():
                item = next(generator, generator)
            if item is generator:
                return
            yield item
            del item
    finally:
        with step():
            generator.close()
