# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Lets a model change how its Trainer loads and loops, for the length of one fit, validate, test or predict.

Lightning has no hook that sees every loader whatever its source, or that decides when an epoch ends. A *part* is a
subclass of the Lightning class that does. It is mixed into the Trainer's own object instead of replacing it, so the
progress counters stay, and so does any subclass that the user or ``exp_manager`` has put there.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Trainer


def install_parts(trainer: Trainer, parts: Sequence[type]) -> None:
    """Mixes each part into the Trainer's objects of its base class. Earlier parts wrap later ones."""
    remove_parts(trainer)  # a run that raised has had no teardown
    for host in _hosts(trainer):
        if own_parts := [part for part in parts if isinstance(host, part.__bases__)]:
            _mix_in(host, own_parts)


def remove_parts(trainer: Trainer) -> None:
    """Gives the Trainer's objects their own classes back."""
    for host in _hosts(trainer):
        _take_out(host)


@contextmanager
def mixed_in(host: object, part: type) -> Iterator[None]:
    """Mixes one part into any object, for the length of the block."""
    _mix_in(host, [part])
    try:
        yield
    finally:
        _take_out(host)


def _hosts(trainer: Trainer) -> list[object]:
    epoch_loop = trainer.fit_loop.epoch_loop
    return [trainer._data_connector, epoch_loop, epoch_loop.val_loop, trainer.validate_loop, trainer.test_loop]


def _mix_in(host: Any, parts: Sequence[type]) -> None:
    own = type(host)
    bases = tuple(parts) if issubclass(parts[0], own) else (own, *parts)
    host.__class__ = type(own.__name__, bases, {'_class_without_parts': own})


def _take_out(host: Any) -> None:
    host.__class__ = getattr(host, '_class_without_parts', type(host))
