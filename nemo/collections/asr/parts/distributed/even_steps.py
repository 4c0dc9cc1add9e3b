# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Deals one process's batches to the ranks so that all take the same steps, as they do with a padding sampler.

Callbacks and subclasses rely on that, often without knowing: any collective in a batch hook does, and so does one
``all_gather`` of a value for each utterance. Here the padding is only ever a whole step, whose outputs can be dropped.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from lightning.pytorch import Trainer

from nemo.collections.asr.parts.distributed.agreed_batches import numbers_by_rank
from nemo.collections.asr.parts.distributed.step_outputs import count_utterances

Item = TypeVar('Item')


class Filler(NamedTuple):
    """A batch that another rank scores. This one runs it only to stay in step."""

    batch: Any


class Sizes(Enum):
    """What the sizes of a loader's batches mean."""

    FIXED = auto()  # all but a short one have the same size, which fits any utterances
    BUCKETED = auto()  # each size fits only that batch's utterances
    FREE = auto()  # the ranks' sizes differ without this dealing too, so only their numbers of steps are made equal


def even_steps(
    batches: Iterable[Sequence[Item]], rank: int, world_size: int, sizes: Sizes
) -> Iterator[Sequence[Item] | Filler]:
    """This rank's batches.

    A round of equal batches, one for each rank, is dealt as it is. The items of any other are split evenly. Those that
    remain at the end are fewer than the ranks, and make a step of one item, which is filler on the other ranks.
    """
    batches = iter(batches)
    own_pooled: list[Item] = []
    pooled = 0  # items that no rank has had in a step yet
    while True:
        lengths: list[int] = []
        strided: list[Item] = []
        for turn, batch in enumerate(islice(batches, world_size)):  # no round is held whole, since it may be audio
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


class MatchedSteps:
    """For loaders that hold other data on each rank. The ranks compare their sizes before each step."""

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
                lent = trainer.strategy.broadcast(batch, by_rank.index(size)) if len(set(by_rank)) > 1 else None
                yield batch if size == own else Filler(lent)
