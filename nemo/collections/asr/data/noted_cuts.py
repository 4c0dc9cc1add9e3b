# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Tells the watchdog which cuts a Lhotse data set is loading."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from lhotse import CutSet
from lhotse.cut import Cut

from nemo.collections.asr.data.collation import in_reading_order
from nemo.collections.common.data.lhotse.checked_cuts import sample_of_cut
from nemo.watchdog.current_files.record import key_of, own_slot
from nemo.watchdog.current_files.table import MAIN, READING, Slot

__all__ = ['noting_cuts']


def noting_cuts(get_batch: Callable[..., Any]) -> Callable[..., Any]:
    """For ``__getitem__``. Of a batch that Lhotse itself loads, such as one with mixes, only the whole is known."""

    @functools.wraps(get_batch)
    def get_noted(dataset: Any, cuts: Any) -> Any:
        if (slot := own_slot()) is None or not isinstance(cuts, CutSet) or cuts.is_lazy:
            return get_batch(dataset, cuts)
        names = {id(cut): str(sample_of_cut(cut).audio_filepath) for cut in cuts if isinstance(cut, Cut)}
        slot.begin_batch(_files_of(dataset, cuts) if hasattr(dataset, '_parts_of') else names.values())
        batch, token = None, in_reading_order.set(functools.partial(_each_noted, slot, names))
        try:
            return (batch := get_batch(dataset, cuts))
        finally:
            in_reading_order.reset(token)
            slot.end_batch(key_of(batch))

    return get_noted


def _files_of(dataset: Any, cuts: Any) -> Iterator[str]:
    """With those of custom fields. A cut of which only codes are loaded goes by its own name."""
    for cut in cuts:
        parts = dataset._parts_of(cut)
        yield from (str(sample_of_cut(one).audio_filepath) for one in [*parts.tolerated, *parts.fields] or [cut])


def _each_noted(slot: Slot, names: dict[int, str], cuts: list[Any]) -> Iterator[Any]:
    try:
        for cut in cuts:
            slot.note(MAIN, READING, names.get(id(cut)) or str(sample_of_cut(cut).audio_filepath))
            yield cut
    finally:
        slot.finish(MAIN)
