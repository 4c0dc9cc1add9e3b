# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Restores what inference switches on a model.

``train(mode)`` and ``unfreeze()`` can't do that: each gives a whole tree of modules one value, and a model that is
being fine-tuned seldom has just one.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar, cast

import torch

from nemo.core.classes.training_mode import mark, marked_modules, marking_if_training_is_turned_on

__all__ = ['preserved_modes', 'preserved_state', 'preserves_modes_of', 'preserves_state']


_Method = TypeVar('_Method', bound=Callable[..., Any])

_FREEZE_RECORD = '_frozen_grad_map'  # what freeze() leaves for unfreeze(partial=True)
_FEATURIZER_SETTINGS = 'dither', 'pad_to'


@contextmanager
def preserved_modes(root: torch.nn.Module) -> Iterator[None]:
    """Restores each module's mode. One that the block replaced, as it may a metric, gets its predecessor's."""
    modes = {name: module.training for name, module in root.named_modules()}
    marked = marked_modules(root)
    try:
        yield
    finally:
        marked += marked_modules(root)
        known = [(module, modes[name]) for name, module in root.named_modules() if name in modes]
        # train() lets a module react, but also reaches modules that have a second parent. Hence the second pass.
        for module, mode in known:
            if module.training != mode:
                module.train(mode)
        for module, mode in known:
            if module.training != mode:
                module.training = mode
        mark(marked)


@contextmanager
def preserved_state(root: torch.nn.Module) -> Iterator[None]:
    """Restores modes, ``requires_grad``, the records of earlier ``freeze()`` calls, and dither and padding."""
    trainable = [(parameter, parameter.requires_grad) for parameter in root.parameters()]
    names = _FREEZE_RECORD, *_FEATURIZER_SETTINGS
    attributes = [
        (module, {name: copy.copy(vars(module)[name]) for name in names if name in vars(module)})
        for module in root.modules()
    ]
    try:
        with preserved_modes(root):
            yield
    finally:
        for parameter, requires_grad in trainable:
            if parameter.requires_grad != requires_grad:
                parameter.requires_grad = requires_grad
        for module, values in attributes:
            vars(module).pop(_FREEZE_RECORD, None)
            vars(module).update(values)


def preserves_state(method: _Method) -> _Method:
    """Runs a model's method under ``preserved_state``. A generator stays under it until it ends or is closed."""

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        with preserved_state(self), marking_if_training_is_turned_on(self):
            return method(self, *args, **kwargs)

    @functools.wraps(method)
    def generate(self: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with preserved_state(self), marking_if_training_is_turned_on(self):
            yield from method(self, *args, **kwargs)

    return cast(_Method, generate if inspect.isgeneratorfunction(method) else call)


def preserves_modes_of(*attributes: str) -> Callable[[_Method], _Method]:
    """Runs a method under ``preserved_modes``, for the modules that its object has under these names."""

    def decorate(method: _Method) -> _Method:
        @functools.wraps(method)
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            with ExitStack() as stack:
                for name in attributes:
                    stack.enter_context(preserved_modes(getattr(self, name)))
                return method(self, *args, **kwargs)

        return cast(_Method, call)

    return decorate
