# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Decides how much of a checkpoint's position in the data a resumed job can use."""

from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Trainer

from nemo.core.loops.collectives import numbers_by_rank
from nemo.core.loops.positions.reader import Position, Reader
from nemo.core.loops.rank_states import RankState, SavedStates
from nemo.utils import logging

__all__ = ['Resumption', 'description_of', 'resumption']


@dataclass(frozen=True)
class Resumption:
    """Where a loader starts. With no position it starts a pass, and the batches so far are read and dropped."""

    position: Position | None
    is_exact: bool = False


def description_of(reader: Reader) -> dict[str, Any]:
    """What a position is valid for."""
    return {'kind': type(reader).__name__, 'data': reader.data(), 'layout': reader.layout()}


def resumption(reader: Reader, saved: SavedStates, trainer: Trainer, batches_so_far: int) -> Resumption:
    """All ranks must call, and get the same kind of answer."""

    def on_all_ranks(holds: object) -> bool:
        return all(numbers_by_rank(bool(holds), trainer))

    own = saved.of(trainer.global_rank) if saved.world_size == trainer.world_size else None
    state: RankState = own or saved.of(0) or {}
    then, now, position = state.get('loader') or {}, description_of(reader), state.get('position', {})
    same_accumulation = not state.get('batches_pending') or state['accumulation'] == trainer.accumulate_grad_batches
    if on_all_ranks(own and then == now and same_accumulation and reader.can_replay(position)):
        return Resumption(position, is_exact=True)

    has_same_data = on_all_ranks(all(then.get(key) == now[key] for key in ('kind', 'data')))
    rest = reader.rest_of(position, then['layout']) if has_same_data else None
    if on_all_ranks(rest):
        return Resumption(rest)

    if not saved.world_size:
        return Resumption(reader.in_new_order(batches_so_far))
    if state['epoch_is_over'] and not position.get('from_earlier_epoch'):
        return Resumption(reader.new_pass(position.get('pass', 0)))
    if saved.world_size != trainer.world_size:
        cause = f"The checkpoint is of {saved.world_size} ranks, and this job has {trainer.world_size}"
    elif not has_same_data:
        cause = "The training data is not what the checkpoint's job had"
    elif on_all_ranks(then == now):
        cause = "The checkpoint's place in the data is incomplete, or would take too long to reach"
    else:
        cause = "The training loader's workers, batch size or shuffling are not what the checkpoint's job had"
    logging.warning(
        f"{cause}. The interrupted epoch goes on in a new order, so it repeats and misses some utterances."
    )
    return Resumption(reader.in_new_order(batches_so_far))
