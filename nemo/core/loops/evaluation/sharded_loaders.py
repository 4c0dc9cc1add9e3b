# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Loaders that give one rank its shard of the batches that one process would get."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from lhotse import CutSet
from lhotse.dataset import IterableDatasetWrapper
from lhotse.dataset.sampling.base import CutSampler
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    Sampler,
    SequentialSampler,
)

from nemo.collections.common.data.lhotse.sampler_graph import rebuilt, sampler_of, single_pass
from nemo.collections.common.data.shard_shares import ShardList
from nemo.collections.common.data.tarred_sets import with_tarred_sets_replaced
from nemo.core.loops.evaluation.even_steps import Filler, Sizes, rank_batches
from nemo.core.utils.shallow_copy import shallow_copy
from nemo.utils import webdataset as wds

__all__ = [
    'Loader',
    'ShardedSampler',
    'shard_map_loader',
    'shard_tarred_loader',
    'steps_per_rank',
    'unsharded_lhotse_loader',
    'unsharded_map_loader',
]


Loader = DataLoader[Any]
_Original = TypeVar('_Original')
_LOADER_SETTINGS = (
    *('collate_fn', 'generator', 'pin_memory', 'timeout', 'worker_init_fn'),
    *('multiprocessing_context', 'num_workers', 'persistent_workers', 'prefetch_factor'),
)


class ShardedSampler(Sampler[Any]):
    """One rank's shard of a sampler whose items are batches.

    Args:
        sizes: None if no batch may be split. A filler is then a full batch.
    """

    def __init__(self, sampler: Iterable[Any], rank: int, world_size: int, sizes: Sizes | None = None) -> None:
        self.sampler, self._rank, self._world_size, self._sizes = sampler, rank, world_size, sizes
        self.filler_steps: set[int] = set()

    def __iter__(self) -> Iterator[Any]:
        # Lhotse's sources count their finished passes into their seeds, and a rank may stop before the end.
        fresh = rebuilt(self.sampler, lambda stage: stage) if isinstance(self.sampler, CutSampler) else self.sampler
        self.filler_steps = set()
        return self._own(iter(fresh))

    def _own(self, batches: Iterator[Any]) -> Iterator[Any]:
        batches = (batch for batch in batches)  # a Lhotse sampler starts again at each iter()
        first = list(islice(batches, 1))
        are_cuts = self._sizes is not None and any(isinstance(batch, CutSet) for batch in first)
        own = rank_batches(chain(first, batches), self._rank, self._world_size, self._sizes)
        for step, (batch, is_filler) in enumerate(own):
            if is_filler:
                self.filler_steps.add(step)
            yield CutSet(batch) if are_cuts else batch

    def set_epoch(self, epoch: int) -> None:
        """Passes Lightning's call on."""
        if hasattr(self.sampler, 'set_epoch'):
            self.sampler.set_epoch(epoch)


def shard_map_loader(
    loader: Loader, rank: int, world_size: int, same_sizes: bool = True, whole: bool = False
) -> Loader:
    """This rank's shard of a map-style loader that has all the batches.

    Args:
        same_sizes: False for a Lhotse loader whose ranks' batches would differ in size anyway.
        whole: Whether every batch has to stay as one process has it.
    """
    name = 'sampler' if loader.batch_sampler is None else 'batch_sampler'
    sampler = getattr(loader, name)
    sizes = Sizes.BUCKETED if name == 'batch_sampler' else None
    if getattr(sampler, 'drop_last', False):
        sizes = None  # no batch may be short
    elif type(sampler) is BatchSampler or hasattr(sampler, 'micro_batch_size'):
        sizes = Sizes.FIXED
    elif isinstance(sampler, CutSampler) and not _gives_tuples(sampler):
        sizes = Sizes.FIXED if same_sizes and _has_a_fixed_size(sampler) else Sizes.FREE
    if whole and sizes is not None:
        sizes = None if sizes is Sizes.FREE else Sizes.WHOLE
    return _altered(loader, **{name: ShardedSampler(sampler, rank, world_size, sizes)})


def steps_per_rank(loader: Loader, world_size: int, whole: bool = False) -> float:
    """How many steps each rank takes once a map-style loader is sharded. Infinite if only reading it tells."""
    batches = loader.batch_sampler
    if type(batches) is not BatchSampler:
        return math.inf
    if batches.drop_last:
        return math.ceil(len(batches) / world_size)
    if whole:
        full, rest = divmod(len(batches.sampler), batches.batch_size)  # type: ignore[arg-type]
        return math.ceil(full / world_size) + bool(rest)
    rounds, rest = divmod(len(batches.sampler), world_size * batches.batch_size)  # type: ignore[arg-type]
    return rounds + (rest >= world_size) + bool(rest % world_size)


def _gives_tuples(sampler: CutSampler) -> bool:
    sources = getattr(sampler, 'cuts', None)
    return (isinstance(sources, tuple | list) and len(sources) > 1) or not getattr(sampler, 'merge_batches', True)


def _has_a_fixed_size(sampler: CutSampler) -> bool:
    limits = getattr(sampler, 'constraint', None) or sampler
    budgets = [getattr(limits, name, None) for name in ('max_duration', 'max_tokens')]
    return bool(getattr(limits, 'max_cuts', None)) and not any(budgets)


def unsharded_map_loader(loader: Loader) -> Loader | None:
    """A map-style loader as one process would have it, in an order that all ranks agree on.

    None if a sampler of the user's may be choosing this rank's data.
    """
    sampler, batches = _unsharded_sampler(loader.sampler), loader.batch_sampler
    if sampler is None or (batches is not None and getattr(batches, 'sampler', None) is not loader.sampler):
        return None
    return _altered(loader, sampler=sampler, batch_sampler=batches and _altered(batches, sampler=sampler))


def unsharded_lhotse_loader(loader: Loader) -> Loader:
    """One pass over all of a Lhotse loader's data, with its own copy of the sampler.

    It is map-style whatever the original is, since each worker of an iterable one would make a pass of its own.
    """
    sampler = single_pass(sampler_of(loader))
    dataset = loader.dataset.dataset if isinstance(loader.dataset, IterableDatasetWrapper) else loader.dataset
    return DataLoader(dataset, sampler=sampler, batch_size=None, **_settings(loader))


def shard_tarred_loader(loader: Loader, rank: int, world_size: int, bucket_order: Any) -> Loader:
    """This rank's batches of a tarred loader. It reads all tar shards, and decodes only its own samples."""
    samples = with_tarred_sets_replaced(loader.dataset, _undecoded)
    if bucket_order is not None:
        samples.rnd_gen = copy.deepcopy(bucket_order)
    batches = _ShardedTarredBatches(samples, loader.batch_size or 1, loader.drop_last, rank, world_size)
    settings: dict[str, Any] = _settings(loader) | {'collate_fn': partial(_collated, loader.collate_fn)}
    return DataLoader(batches, batch_size=None, **settings)


def _unsharded_sampler(sampler: Any) -> Any:
    from nemo.collections.asr.parts.utils.asr_batching import SemiSortBatchSampler  # which imports the models

    if isinstance(sampler, SemiSortBatchSampler):
        twin = _altered(sampler, rank=0, num_replicas=1, shared_order=True)
        twin.local_num_batches = twin._calculate_local_num_batches()
        return twin
    if type(sampler) is DistributedSamplerWrapper:
        return sampler.dataset._sampler  # type: ignore[attr-defined]
    if type(sampler) is DistributedSampler:
        return DistributedSampler(sampler.dataset, 1, 0, sampler.shuffle, sampler.seed)
    if type(sampler) is RandomSampler and not sampler.replacement and len(sampler) == len(sampler.data_source):
        return DistributedSampler(sampler.data_source, 1, 0, shuffle=True)  # type: ignore[arg-type]
    return sampler if type(sampler) is SequentialSampler else None


class _ShardedTarredBatches(IterableDataset[Any]):
    def __init__(self, samples: Iterable[Any], batch_size: int, drop_last: bool, rank: int, world_size: int) -> None:
        self._samples, self._batch_size, self._drop_last = samples, batch_size, drop_last
        self._rank, self._world_size = rank, world_size

    def __iter__(self) -> Iterator[Any]:
        """Each DataLoader worker splits the batches of its own tar shards, which are the same on all ranks."""
        batches = self._all_batches()
        if (first := next(batches, None)) is None:
            return
        batches = chain([first], batches)
        in_buckets = self._batch_size == 1 and isinstance(first[0], list)  # each with its own batch size
        sizes = None if self._drop_last else Sizes.FIXED  # with drop_last no batch may be short
        if in_buckets:
            batches, sizes = (batch[0] for batch in batches), Sizes.BUCKETED
        for samples, is_filler in rank_batches(batches, self._rank, self._world_size, sizes):
            decoded = _decoded([samples] if in_buckets else samples)
            yield Filler(decoded) if is_filler else decoded

    def _all_batches(self) -> Iterator[list[Any]]:
        samples = iter(self._samples)
        while len(batch := list(islice(samples, self._batch_size))) >= (self._batch_size if self._drop_last else 1):
            yield batch


def _collated(collate: Callable[[Any], Any], samples: Any) -> Any:
    return Filler(collate(samples.batch)) if isinstance(samples, Filler) else collate(samples)


def _undecoded(dataset: Any) -> Any:
    """A copy of a tarred dataset that reads all shards in order, and yields a function that decodes each sample."""
    shards, *reading, decode = dataset._dataset.pipeline
    reading = [stage for stage in reading if getattr(stage, 'f', None) is not wds.shuffle.f]
    pipeline = wds.DataPipeline(ShardList(shards.all_shards), *reading, partial(_put_off, decode))
    return _altered(dataset, _dataset=pipeline)


def _put_off(decode: Any, samples: Iterable[Any]) -> Iterator[Any]:
    return (partial(decode, [sample]) for sample in samples)


def _decoded(batch: list[Any]) -> list[Any]:
    """Decodes a batch. An item is a list itself where each bucket has its own batch size."""
    return [one for item in batch for one in ([_decoded(item)] if isinstance(item, list) else item())]


def _settings(loader: Loader) -> dict[str, Any]:
    return {name: getattr(loader, name) for name in _LOADER_SETTINGS}


def _altered(original: _Original, **attributes: object) -> _Original:
    twin = shallow_copy(original, attributes, use_hooks=True)
    if isinstance(twin, DataLoader):
        twin._iterator = None  # the original's persistent workers
    return twin
