# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The settings that define a transducer loss, and the arcs that they give its lattice."""

import random
from dataclasses import dataclass, replace
from numbers import Integral
from typing import NamedTuple, Protocol

__all__ = ['Arc', 'LossSettings', 'Objective']


class LossSettings(Protocol):
    """What ``LatticeLoss`` and the numba loss modules have in common. Durations, sigma and omega are optional."""

    blank: int
    reduction: str | None
    fastemit_lambda: float
    clamp: float
    training: bool


class Arc(NamedTuple):
    """One way to leave a node. ``token`` counts through the blanks, then the label; ``duration`` is TDT's output."""

    frames: int
    labels: int
    token: int
    duration: int | None = None


@dataclass(frozen=True)
class Objective:
    """RNNT; or TDT, if it has ``durations``; or multi-blank, if it has ``big_blank_durations``.

    ``LatticeLoss`` describes the fields. ``plain_step`` marks a TDT step that omega has turned into an RNNT step.
    """

    blank: int
    durations: tuple[int, ...] | None = None
    big_blank_durations: tuple[int, ...] | None = None
    fastemit_lambda: float = 0.0
    clamp: float = 0.0
    sigma: float = 0.0
    omega: float = 0.0
    plain_step: bool = False

    @classmethod
    def of(cls, loss: LossSettings) -> 'Objective':
        """Reads a loss module's present settings. Callers may change them between steps, as the sampled joint does."""
        lists = {name: getattr(loss, name, None) for name in ('durations', 'big_blank_durations')}
        durations, big_blank_durations = (None if value is None else tuple(value) for value in lists.values())
        omega = getattr(loss, 'omega', 0.0) if loss.training else 0.0
        sigma = getattr(loss, 'sigma', 0.0)
        return cls(loss.blank, durations, big_blank_durations, loss.fastemit_lambda, loss.clamp, sigma, omega)

    def __post_init__(self) -> None:
        if self.durations is not None:
            if self.big_blank_durations:
                raise ValueError("Give a transducer loss `durations` (TDT) or `big_blank_durations`, not both.")
            if not _whole_numbers(self.durations, least=0) or not any(self.durations):
                raise ValueError(
                    "`durations` must be whole numbers from 0 up, at least one of them positive, such as "
                    f"[0, 1, 2, 3, 4], but is {list(self.durations)}."
                )
        if not _whole_numbers(self.big_blank_durations or (), least=1):
            raise ValueError(
                "`big_blank_durations` must be positive whole numbers, such as [2, 4, 8], "
                f"but is {list(self.big_blank_durations or ())}."
            )

    @property
    def num_durations(self) -> int:
        """How many outputs follow the tokens."""
        return len(self.durations or ())

    @property
    def blanks(self) -> list[int]:
        """The indices of the blank and of each big blank."""
        return [self.blank - offset for offset in range(1 + len(self.big_blank_durations or ()))]

    def check_outputs(self, num_outputs: int) -> None:
        """Refuses a joint that has no room for the blanks and the durations."""
        if self.blanks[-1] < 0 or self.blank >= num_outputs - self.num_durations:
            raise ValueError(
                f"The blank indices {self.blanks} and {self.num_durations} durations don't fit in the joint's "
                f"{num_outputs} outputs. Check the blank index, and that the joint's `num_extra_outputs` is the "
                "number of durations or big blanks."
            )

    def for_step(self) -> 'Objective':
        """Draws omega's choice, from the generator and as often as the CUDA path does."""
        if self.durations is not None and random.random() < self.omega:
            return replace(self, plain_step=True, sigma=0.0)
        return self

    def arcs(self) -> list[Arc]:
        """Every way to leave a node."""
        if self.durations is None or self.plain_step:
            blanks = [Arc(frames, 0, token) for token, frames in enumerate([1, *(self.big_blank_durations or ())])]
            return [*blanks, Arc(0, 1, len(blanks))]
        blanks = [Arc(frames, 0, 0, index) for index, frames in enumerate(self.durations) if frames]
        return blanks + [Arc(frames, 1, 1, index) for index, frames in enumerate(self.durations)]


def _whole_numbers(values: tuple[int, ...], least: int) -> bool:
    return all(isinstance(value, Integral) and value >= least for value in values)
