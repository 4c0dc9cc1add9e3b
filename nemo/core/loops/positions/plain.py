# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Positions in a map-style loader with one of torch's or NeMo's samplers, such as that of a plain manifest."""

import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import Any

from lightning.fabric.utilities.data import sized_len
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler, SequentialSampler

from nemo.core.loops.positions.reader import Batches, Position
from nemo.core.loops.positions.sampled import SampledReader
from nemo.core.utils.dataset_entries import audio_of, entries_of
from nemo.core.utils.nested_datasets import inner_datasets, nested_datasets
from nemo.core.utils.shallow_copy import shallow_copy

__all__ = ['PlainReader', 'manifest_fingerprint']


_SEMI_SORTED = 'SemiSortBatchSampler'  # its module imports the models
_DEALT_ANEW = (DistributedSampler.__name__, RandomSampler.__name__, SequentialSampler.__name__, _SEMI_SORTED)
_KNOWN_MODULES = (
    *(BatchSampler.__module__, DistributedSampler.__module__, DistributedSamplerWrapper.__module__),
    'nemo.collections.asr.parts.utils.asr_batching',
)


def manifest_fingerprint(dataset: object) -> list[int]:
    """The number of entries, and a checksum of some. It stays when the audio moves to another folder."""
    count = checksum = 0
    for one in nested_datasets(dataset, inner_datasets):
        entries = entries_of(one)
        size = len(entries) if isinstance(entries, Sequence) else 0
        count += size
        for index in range(0, size, size // 64 + 1):
            name = os.path.basename(str(audio_of(entries[index])[0]))
            checksum = zlib.crc32(ascii(name).encode(), checksum)
    return [count, checksum]


class PlainReader(SampledReader):
    """After a change of layout, a position's ``origin`` says how the epoch began, and what is left is dealt anew."""

    @classmethod
    def reads(cls, loader: DataLoader[Any]) -> bool:
        return _is_known(loader._index_sampler)

    def data(self) -> Any:
        return [sized_len(self.loader.dataset), *manifest_fingerprint(self.loader.dataset)]

    def layout(self) -> dict[str, Any]:
        sampler, is_batched = self._inner_sampler, type(self.sampler) is BatchSampler
        kind, ranks = type(sampler).__name__, self.run.world_size
        layout: dict[str, Any] = {'sampler': kind, 'batches': len(self.loader), 'ranks': ranks}
        takes_all = not getattr(sampler, 'replacement', False) and getattr(sampler, '_num_samples', None) is None
        splits_all = takes_all and getattr(sampler, 'num_replicas', 1) == ranks
        if kind in _DEALT_ANEW and splits_all and (is_batched or kind == _SEMI_SORTED):
            layout['batch_size'] = self.sampler.batch_size if is_batched else sampler.micro_batch_size
            layout['shuffle'] = bool(getattr(sampler, 'shuffle', True))
        return layout

    def rest_of(self, position: Position, layout: dict[str, Any]) -> Position | None:
        own = self.layout()
        is_semi_sorted = [one['sampler'] == _SEMI_SORTED for one in (layout, own)]
        if 'batch_size' not in own or 'batch_size' not in layout or is_semi_sorted == [True, False]:
            return None
        if not position['batches'] and 'origin' not in position:
            return self.new_pass(position['pass'])
        origin = position.get('origin', {'layout': layout, 'batches': position['batches'], 'since': 0})
        if 'origin' in position:
            since = position['batches'] * layout['batch_size'] * layout['ranks']
            origin = origin | {'since': origin['since'] + since}
        return position | {'origin': origin, 'batches': 0}

    def in_new_order(self, batches: int) -> Position:
        return self.new_pass(0) | {'batches': min(batches, len(self.loader) - 1)}

    def batches_left(self, position: Position) -> int:
        count = len(self._dealt(position)) if 'origin' in position else len(self.loader)
        return int(count - position['batches'])

    @property
    def _inner_sampler(self) -> Any:
        return self.sampler.sampler if type(self.sampler) is BatchSampler else self.sampler

    def _sampled(self, position: Position) -> Callable[[], Batches]:
        order, skip, sampler = position['order'], position['batches'], self._inner_sampler
        if 'origin' in position:
            dealt = self._dealt(position)[skip:]
            return lambda: _positioned(dealt, position)
        if not order:
            if isinstance(sampler, DistributedSampler):
                order['sampler'] = {'seed': sampler.seed, 'epoch': sampler.epoch}
            return lambda: _positioned(islice(self._recorded(self.sampler, order), skip, None), position)

        own = {name: getattr(sampler, name) for name in order.get('sampler', ())}
        vars(sampler).update(order.get('sampler', {}))
        rest = self._replayed(self.sampler, order, skip)
        vars(sampler).update(own)
        return lambda: _positioned(rest, position)

    def _dealt(self, position: Position) -> list[list[int]]:
        """This rank's batches of what was left. As DistributedSampler does, it pads to give each rank as many."""
        size, ranks, origin = self.layout()['batch_size'], self.run.world_size, position['origin']
        with self.run.streams.kept():
            trained, rest = self._split(position['order'], origin['layout'], origin['batches'])
        known = set(trained)
        left = [index for index in dict.fromkeys(rest) if index not in known][origin['since'] :] or trained[:1]
        if getattr(self.sampler, 'drop_last', False):
            left = left[: len(left) // (size * ranks) * size * ranks] or left
        own = (left + (left[:ranks] * ranks)[: -len(left) % ranks])[self.run.rank :: ranks]
        return [own[start : start + size] for start in range(0, len(own), size)]

    def _split(self, order: dict[str, Any], layout: dict[str, Any], steps: int) -> tuple[list[int], list[int]]:
        """The indices that all ranks of that layout take in so many steps, and those that follow."""
        indices, ranks = range(len(self.loader.dataset)), layout['ranks']  # type: ignore[arg-type]
        if layout['sampler'] == _SEMI_SORTED:
            settings = {'num_replicas': ranks, 'shared_order': ranks > 1, 'micro_batch_size': layout['batch_size']}
            settings |= {'local_num_batches': layout['batches'], 'shuffle': layout['shuffle'], **order['sampler']}
            twins = (shallow_copy(self.sampler, settings | {'rank': rank}) for rank in range(ranks))
            by_step = list(zip(*(self._replayed(twin, order, 0) for twin in twins), strict=True))
            return _flat(by_step[:steps]), _flat(by_step[steps:])
        sampler: Any = indices
        if layout['sampler'] == RandomSampler.__name__:
            generator = getattr(self._inner_sampler, 'generator', self.loader.generator)
            sampler = RandomSampler(indices, generator=generator)
        elif layout['sampler'] == DistributedSampler.__name__:
            sampler = DistributedSampler(self.loader.dataset, 1, 0, layout['shuffle'])
            vars(sampler).update(order['sampler'])
        ordered, taken = list(self._replayed(sampler, order, 0)), steps * layout['batch_size'] * ranks
        return ordered[:taken], ordered[taken:]


def _is_known(sampler: Any) -> bool:
    """A sampler of the user's may find its own place on a resume, and would then be moved on twice."""
    inner = getattr(sampler, 'sampler', getattr(getattr(sampler, 'dataset', None), '_sampler', None))
    return type(sampler).__module__ in _KNOWN_MODULES and (inner is None or _is_known(inner))


def _positioned(batches: Iterable[Any], position: Position) -> Batches:
    for count, batch in enumerate(batches, position['batches'] + 1):
        yield batch, position | {'batches': count}


def _flat(steps: Iterable[Iterable[Any]]) -> list[int]:
    return [int(index) for batch in chain.from_iterable(steps) for index in batch]
