# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""A model's ``validation_step_outputs`` or ``test_step_outputs``, and what its steps add there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from typing import Any

import torch

__all__ = ['Entry', 'StepOutputs', 'count_utterances', 'outputs_added']


# Where an output was put: in the list itself (None), or in the inner list of that evaluation set.
Entry = tuple[int | None, Any]


class StepOutputs:
    """The model's lists of step outputs, with their present lengths, to tell later what has been added."""

    def __init__(self, model: Any) -> None:
        outputs = model.test_step_outputs if model.trainer.testing else model.validation_step_outputs
        self._outputs = outputs if isinstance(outputs, list) else []  # any other container is the subclass's affair
        self._lists: dict[int | None, list[Any]] = {None: self._outputs}
        if self._outputs and type(self._outputs[0]) is list:
            self._lists.update((index, inner) for index, inner in enumerate(self._outputs) if type(inner) is list)
        self._lengths = {place: len(outputs) for place, outputs in self._lists.items()}

    @classmethod
    def shape_for(cls, model: Any, sets: int) -> None:
        """Gives the model a list for each of several sets. It has them only if the loaders came from its config."""
        outputs = cls(model)._outputs
        # MagpieTTS has an inner list for a single set too.
        if len(outputs) != sets and all(type(inner) is list and not inner for inner in outputs):
            outputs[:] = [[] for _ in range(sets)] if sets > 1 else []

    def added(self) -> list[Entry]:
        """What has been appended since this object was made."""
        return [(place, one) for place, outputs in self._lists.items() for one in outputs[self._lengths[place] :]]

    def replace_added(self, entries: list[Entry]) -> None:
        """Puts the entries in place of all that was appended."""
        for place, outputs in self._lists.items():
            del outputs[self._lengths[place] :]
        if len(self._lists) > 1 and entries and all(place is None for place, _ in entries):
            # This step keeps one flat list, whatever the number of sets.
            self._outputs[:] = [one for one in self._outputs if type(one) is not list or one]
        for place, output in entries:
            self._lists[place].append(output)


@contextmanager
def outputs_added(model: Any) -> Iterator[list[Entry]]:
    """Gives a list that, once the block has ended, holds what it appended."""
    before = StepOutputs(model)
    entries: list[Entry] = []
    yield entries
    entries += before.added()


def count_utterances(batch: Any) -> int:
    """The length of the batch's first tensor, or 0 if it has none."""
    if isinstance(batch, torch.Tensor):
        return len(batch) if batch.ndim else 0
    if is_dataclass(batch):
        batch = vars(batch)
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    if hasattr(batch, 'has_processed_signal'):  # DALI's batch, which can only be indexed
        batch = [batch[0]]
    return next(filter(None, map(count_utterances, batch)), 0) if isinstance(batch, list | tuple) else 0
