# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Shards one process's batches so that all ranks take the same steps, as they do with a padding sampler.

Callbacks and subclasses rely on that, often without knowing: any collective in a batch hook does, and so does one
``all_gather`` of a value for each utterance. Here the padding is only ever an entire *filler* step. It runs every
hook, and so every collective in them, and counts for nothing.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.trainer.connectors.logger_connector.result import _ResultCollection
from torchmetrics import Metric

from nemo.core.loops.collectives import numbers_by_rank
from nemo.core.loops.evaluation.gather import pop_step_results
from nemo.core.loops.evaluation.outputs import StepOutputs, count_utterances

__all__ = [
    'Filler',
    'Item',
    'MatchedSteps',
    'Sizes',
    'counting_for_nothing',
    'even_steps',
    'is_filler_step',
    'rank_batches',
]


def is_filler_step(trainer: Trainer) -> bool:
    """Whether the evaluation step under way repeats utterances that another step scores."""
    return bool(getattr(trainer._active_loop, 'is_filler_step', False))


@contextmanager
def counting_for_nothing(model: LightningModule, results: _ResultCollection) -> Iterator[None]:
    """Takes back the block's step outputs, what it logs, and its updates of the model's torchmetrics objects."""
    outputs, logged = StepOutputs(model), pop_step_results(results)
    states = [
        (metric, {name: getattr(metric, name) for name in (*metric._defaults, '_update_count')})
        for metric in model.modules()
        if isinstance(metric, Metric)
    ]
    # The block gets the copies: one that is made in inference mode could not be updated in training.
    for metric, state in states:
        for name, value in state.items():
            setattr(metric, name, value.clone() if isinstance(value, torch.Tensor) else copy.copy(value))
    yield
    outputs.replace_added([])
    pop_step_results(results)
    results.update(logged)
    for metric, state in states:
        for name, value in state.items():
            setattr(metric, name, value)


Item = TypeVar('Item')


class Filler(NamedTuple):
    """A batch that another rank scores. This one runs it only to stay in step."""

    batch: Any


class Sizes(Enum):
    """What the sizes of a loader's batches mean."""

    FIXED = auto()  # all but a short one have the same size, which fits any utterances
    BUCKETED = auto()  # each size fits only that batch's utterances
    WHOLE = auto()  # as FIXED, but a batch's score depends on all of its utterances, so none is split
    FREE = auto()  # the ranks' sizes differ without this sharding too, so only their numbers of steps are made equal


def even_steps(
    batches: Iterable[Sequence[Item]], rank: int, world_size: int, sizes: Sizes
) -> Iterator[Sequence[Item] | Filler]:
    """This rank's batches, from those of one process.

    A round of equal batches, one for each rank, is handed out as it is. The items of any other are split evenly. Those
    that remain at the end are fewer than the ranks, and make a step of one item, which is filler on the others.
    """
    batches = iter(batches)
    if sizes is Sizes.WHOLE:
        yield from _whole_steps(batches, rank, world_size)
        return
    own_pooled: list[Item] = []
    pooled = 0  # items that no rank has had in a step yet
    while True:
        lengths: list[int] = []
        strided: list[Item] = []
        for turn, batch in enumerate(islice(batches, world_size)):  # no full round is held, since it may be audio
            strided.extend(batch[(rank - pooled - sum(lengths)) % world_size :: world_size])
            lengths.append(len(batch))
            if turn == rank:
                own = batch
            spare = batch[:1]
        if not lengths:
            break
        if len(lengths) == world_size and (sizes is Sizes.FREE or len(set(lengths)) == 1):
            yield own
            continue
        own_pooled += strided
        each, pooled = divmod(pooled + sum(lengths), world_size)
        if each and sizes is Sizes.FREE:
            each, pooled = len(own_pooled), 0
        most = max(1, min(lengths) if sizes is Sizes.BUCKETED else each)
        for start in range(0, each, most):
            yield own_pooled[start : min(start + most, each)]
        del own_pooled[:each]
    if pooled:
        yield own_pooled or Filler(spare)


def _whole_steps(batches: Iterator[Sequence[Item]], rank: int, world_size: int) -> Iterator[Sequence[Item] | Filler]:
    """A round takes a step for each size in it. A rank without a batch of that size repeats another rank's."""
    while of_round := list(islice(batches, world_size)):
        for size, spare in {len(batch): batch for batch in of_round}.items():
            yield of_round[rank] if rank < len(of_round) and len(of_round[rank]) == size else Filler(spare)


def rank_batches(
    batches: Iterable[Any], rank: int, world_size: int, sizes: Sizes | None
) -> Iterator[tuple[Any, bool]]:
    """This rank's batches as in ``even_steps``, each with whether it is filler.

    With ``sizes`` None no batch is split, and each comes as it was. Otherwise each is a list.
    """
    items = (list(batch) if sizes else [batch] for batch in batches)
    for step in even_steps(items, rank, world_size, sizes or Sizes.FIXED):
        own = step.batch if isinstance(step, Filler) else step
        yield list(own) if sizes else own[0], isinstance(step, Filler)


class MatchedSteps:
    """Gives equal steps to a loader that holds other data on each rank. The ranks compare sizes before each step."""

    def __init__(self, loader: Iterable[Any], trainer: Trainer) -> None:
        self._loader, self._trainer = loader, trainer

    def __iter__(self) -> Iterator[Any]:
        trainer, batches = self._trainer, (batch for batch in self._loader if batch is not None)
        while True:
            batch = next(batches, None)
            own = 0 if batch is None else max(1, count_utterances(batch))
            if not any(by_rank := numbers_by_rank(own, trainer)):
                return
            for size in sorted(set(by_rank) - {0}):
                from_other_rank = (
                    trainer.strategy.broadcast(batch, by_rank.index(size)) if len(set(by_rank)) > 1 else None
                )
                yield batch if size == own else Filler(from_other_rank)
