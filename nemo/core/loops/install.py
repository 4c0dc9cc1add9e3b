# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Lets a model change how its Trainer loads and loops, for the length of one fit, validate, test or predict.

Lightning has no hook that sees every loader whatever its source, or that decides when an epoch ends. A *part* is a
subclass of the Lightning class that does. It is mixed into the Trainer's own object instead of replacing it, so the
progress counters stay, and so does any subclass that the user or ``exp_manager`` has put there.

Most methods that parts override are private to Lightning. Each is marked ``@override``, and checked on the way in.
"""

import functools
import importlib.metadata
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.trainer.states import TrainerFn

__all__ = ['install_parts', 'keep_parts_in_overrides', 'mixed_in', 'remove_parts']


def install_parts(trainer: Trainer, parts: Sequence[type]) -> None:
    """Mixes each part into the objects of its base class that this run uses. Earlier parts wrap later ones.

    Raises:
        TypeError: If Lightning lacks a method that a part overrides, or calls it with other arguments.
    """
    for host in (trainer._data_connector, *_loops(trainer, trainer.state.fn)):
        _take_out(host)  # a run that raised has had no teardown
        if own_parts := [part for part in parts if isinstance(host, part.__bases__)]:
            _mix_in(host, own_parts)


def remove_parts(trainer: Trainer) -> None:
    """Gives this run's loops their own classes back. An outer run, whose callback started it, keeps its parts."""
    for loop in _loops(trainer, trainer.state.fn):
        _take_out(loop)
    if not any(hasattr(loop, '_class_without_parts') for loop in _loops(trainer, None)):
        _take_out(trainer._data_connector)


def keep_parts_in_overrides(model_class: type) -> None:
    """Lets the class's ``setup`` and ``teardown`` leave out ``super()``, as Lightning's hooks may."""
    actions: dict[str, Callable[[Any], None]] = {
        'setup': lambda model: install_parts(model._trainer, model._trainer_parts),
        'teardown': lambda model: remove_parts(model._trainer),
    }
    for name, action in actions.items() if getattr(model_class, '_trainer_parts', ()) else ():
        hook = getattr(model_class, name)
        if hook.__qualname__ != f'ModelPT.{name}' and not hasattr(hook, 'handles_parts'):
            setattr(model_class, name, _preceded_by(action, hook))


@contextmanager
def mixed_in(host: object, part: type) -> Iterator[None]:
    """Mixes one part into any object, for the length of the block."""
    _mix_in(host, [part])
    try:
        yield
    finally:
        _take_out(host)


def _preceded_by(action: Callable[[Any], None], hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(hook)
    def call(model: Any, *args: Any, **kwargs: Any) -> Any:
        if model._trainer is not None and model._trainer.lightning_module is model:
            action(model)
        return hook(model, *args, **kwargs)

    vars(call)['handles_parts'] = True
    return call


def _loops(trainer: Trainer, run: TrainerFn | None) -> list[object]:
    """The loops that one kind of run uses, or with None, those of all kinds."""
    epoch_loop = trainer.fit_loop.epoch_loop
    loops: dict[TrainerFn, list[object]] = {
        TrainerFn.FITTING: [trainer.fit_loop, epoch_loop, epoch_loop.val_loop],
        TrainerFn.VALIDATING: [trainer.validate_loop],
        TrainerFn.TESTING: [trainer.test_loop],
    }
    return loops.get(run, []) if run else [loop for group in loops.values() for loop in group]


def _check_overrides(part: type) -> None:
    base = next((cls for cls in part.__mro__ if cls.__module__.startswith('lightning.')), part.__bases__[0])
    for name, member in vars(part).items():
        ours = getattr(member, 'fget', member)
        if getattr(ours, '__override__', False):
            theirs = getattr(base, name, None)
            if theirs is None or not _takes_the_arguments_of(ours, getattr(theirs, 'fget', theirs)):
                found = "lacks it" if theirs is None else "has another signature for it"
                version = importlib.metadata.version('lightning')
                raise TypeError(
                    f"{part.__name__} overrides {base.__name__}.{name}, but Lightning {version} {found}. "
                    "Install a version of Lightning that NeMo requires."
                )


def _takes_the_arguments_of(ours: Callable[..., Any], theirs: Callable[..., Any]) -> bool:
    (own, takes_more), (wanted, gives_more) = _parameters(ours), _parameters(theirs)
    if (len(own) < len(wanted) and not takes_more) or (len(own) > len(wanted) and not gives_more):
        return False
    # A user who has patched Lightning's method may name the arguments freely.
    is_patched = not getattr(theirs, '__module__', '').startswith('lightning.')
    return is_patched or all(first == second for first, second in zip(own, wanted, strict=False))


def _parameters(function: Callable[..., Any]) -> tuple[list[str], bool]:
    """The names of a function's parameters, and whether it takes any number more."""
    parameters = inspect.signature(function).parameters.values()
    named = [one.name for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    return named, len(named) < len(parameters)


def _mix_in(host: object, parts: Sequence[type]) -> None:
    for part in parts:
        _check_overrides(part)
    own = type(host)
    bases = tuple(parts) if issubclass(parts[0], own) else (own, *parts)
    host.__class__ = type(own.__name__, bases, {'_class_without_parts': own})


def _take_out(host: object) -> None:
    host.__class__ = getattr(host, '_class_without_parts', type(host))
