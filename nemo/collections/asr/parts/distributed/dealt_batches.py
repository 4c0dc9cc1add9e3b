# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Loaders that give one rank its share of the batches that one process would get."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from lhotse import CutSet
from lhotse.dataset import IterableDatasetWrapper
from lhotse.dataset.sampling.base import CutSampler
from lhotse.lazy import LazyInfiniteApproximateMultiplexer, LazyIteratorChain, LazyRepeater
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from torch.utils.data import (
    BatchSampler,
    ChainDataset,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    Sampler,
    SequentialSampler,
)

from nemo.collections.asr.data.audio_to_text import BucketingDataset
from nemo.collections.asr.data.shard_shares import ShardList
from nemo.collections.asr.parts.distributed.even_steps import Filler, Sizes, even_steps
from nemo.collections.common.data.lhotse.pipeline import rebuilt, sampler_of
from nemo.utils import webdataset as wds

Loader = DataLoader[Any]
Original = TypeVar('Original')
_LOADER_SETTINGS = (
    *('collate_fn', 'generator', 'pin_memory', 'timeout', 'worker_init_fn'),
    *('multiprocessing_context', 'num_workers', 'persistent_workers', 'prefetch_factor'),
)


class DealtSampler(Sampler[Any]):
    """One rank's share of a sampler whose items are whole batches.

    Args:
        sizes: None if no batch may be split. A filler is then a whole batch.
    """

    def __init__(self, sampler: Iterable[Any], rank: int, world_size: int, sizes: Sizes | None = None) -> None:
        self.sampler, self._rank, self._world_size, self._sizes = sampler, rank, world_size, sizes
        self.filler_step: int | None = None

    def __iter__(self) -> Iterator[Any]:
        # Lhotse's sources count their finished passes into their seeds, and a rank may stop before the end.
        fresh = rebuilt(self.sampler, lambda stage: stage) if isinstance(self.sampler, CutSampler) else self.sampler
        self.filler_step = None
        return self._own(iter(fresh))

    def _own(self, batches: Iterator[Any]) -> Iterator[Any]:
        are_cuts = False

        def items_of(batch: Any) -> list[Any]:
            nonlocal are_cuts
            are_cuts = bool(self._sizes) and isinstance(batch, CutSet)
            return list(batch) if self._sizes else [batch]

        steps = even_steps(map(items_of, batches), self._rank, self._world_size, self._sizes or Sizes.FIXED)
        for step, items in enumerate(steps):
            if isinstance(items, Filler):
                self.filler_step, items = step, items.batch
            yield CutSet(items) if are_cuts else items if self._sizes else items[0]

    def set_epoch(self, epoch: int) -> None:
        """Passes Lightning's call on."""
        if hasattr(self.sampler, 'set_epoch'):
            self.sampler.set_epoch(epoch)


def deal(loader: Loader, rank: int, world_size: int, same_sizes: bool = True) -> Loader:
    """This rank's share of a map-style loader that has all the batches.

    Args:
        same_sizes: False for a Lhotse loader whose ranks' batches would differ in size anyway.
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
    return _altered(loader, **{name: DealtSampler(sampler, rank, world_size, sizes)})


def steps_in(loader: Loader, world_size: int) -> float:
    """How many steps each rank takes once a map-style loader is dealt. Infinite if only dealing it tells."""
    batches = loader.batch_sampler
    if type(batches) is not BatchSampler:
        return math.inf
    if batches.drop_last:
        return math.ceil(len(batches) / world_size)
    rounds, rest = divmod(len(batches.sampler), world_size * batches.batch_size)  # type: ignore[arg-type]
    return rounds + (rest >= world_size) + bool(rest % world_size)


def _gives_tuples(sampler: CutSampler) -> bool:
    sources = getattr(sampler, 'cuts', None)
    return (isinstance(sources, tuple | list) and len(sources) > 1) or not getattr(sampler, 'merge_batches', True)


def _has_a_fixed_size(sampler: CutSampler) -> bool:
    limits = getattr(sampler, 'constraint', None) or sampler
    budgets = [getattr(limits, name, None) for name in ('max_duration', 'max_tokens')]
    return bool(getattr(limits, 'max_cuts', None)) and not any(budgets)


def whole_map_loader(loader: Loader) -> Loader | None:
    """A map-style loader as one process would have it, in an order that all ranks agree on.

    None if a sampler of the user's may be choosing this rank's data.
    """
    sampler, batches = _whole_sampler(loader.sampler), loader.batch_sampler
    if sampler is None or (batches is not None and getattr(batches, 'sampler', None) is not loader.sampler):
        return None
    return _altered(loader, sampler=sampler, batch_sampler=batches and _altered(batches, sampler=sampler))


def whole_lhotse_loader(loader: Loader) -> Loader:
    """One pass over all of a Lhotse loader's data, with its own copy of the sampler.

    It is map-style whatever the original is, since each worker of an iterable one would make a pass of its own.
    """
    sampler = rebuilt(sampler_of(loader), _once_and_unsplit)
    dataset = loader.dataset.dataset if isinstance(loader.dataset, IterableDatasetWrapper) else loader.dataset
    return DataLoader(dataset, sampler=sampler, batch_size=None, **_settings(loader))


def deal_tarred(loader: Loader, rank: int, world_size: int, bucket_order: Any) -> Loader:
    """This rank's share of a tarred loader. It reads all shards, and decodes only its own batches."""
    samples = _undecoded(loader.dataset)
    if bucket_order is not None:
        samples.rnd_gen = copy.deepcopy(bucket_order)
    batches = _DealtTarredBatches(samples, loader.batch_size or 1, loader.drop_last, rank, world_size)
    settings: dict[str, Any] = _settings(loader) | {'collate_fn': partial(_collated, loader.collate_fn)}
    return DataLoader(batches, batch_size=None, **settings)


def _whole_sampler(sampler: Any) -> Any:
    from nemo.collections.asr.parts.utils.asr_batching import SemiSortBatchSampler  # which imports the models

    if isinstance(sampler, SemiSortBatchSampler):
        whole = _altered(sampler, rank=0, num_replicas=1, shared_order=True)
        whole.local_num_batches = whole._calculate_local_num_batches()
        return whole
    if type(sampler) is DistributedSamplerWrapper:
        return sampler.dataset._sampler  # type: ignore[attr-defined]
    if type(sampler) is DistributedSampler:
        return DistributedSampler(sampler.dataset, 1, 0, sampler.shuffle, sampler.seed)
    if type(sampler) is RandomSampler and not sampler.replacement and len(sampler) == len(sampler.data_source):
        return DistributedSampler(sampler.data_source, 1, 0, shuffle=True)  # type: ignore[arg-type]
    return sampler if type(sampler) is SequentialSampler else None


def _once_and_unsplit(stage: Any) -> Any:
    if isinstance(stage, CutSampler):
        stage.rank, stage.world_size = 0, 1
    if isinstance(stage, LazyRepeater) and stage.times is None:
        stage.times = 1
    return LazyIteratorChain(*stage.iterators) if isinstance(stage, LazyInfiniteApproximateMultiplexer) else stage


class _DealtTarredBatches(IterableDataset[Any]):
    def __init__(self, samples: Iterable[Any], batch_size: int, drop_last: bool, rank: int, world_size: int) -> None:
        self._samples, self._batch_size, self._drop_last = samples, batch_size, drop_last
        self._rank, self._world_size = rank, world_size

    def __iter__(self) -> Iterator[Any]:
        """Each worker deals the batches of its own shards, which are the same on all ranks."""
        batches = self._whole_batches()
        if (first := next(batches, None)) is None:
            return
        batches = chain([first], batches)
        in_buckets = self._batch_size == 1 and isinstance(first[0], list)  # each with its own batch size
        if in_buckets:
            batches = (batch[0] for batch in batches)
        elif self._drop_last:
            batches = ([batch] for batch in batches)  # as one item each, since no batch may be short
        for step in even_steps(batches, self._rank, self._world_size, Sizes.BUCKETED if in_buckets else Sizes.FIXED):
            samples = list(step.batch if isinstance(step, Filler) else step)
            decoded = _decoded([samples] if in_buckets else samples[0] if self._drop_last else samples)
            yield Filler(decoded) if isinstance(step, Filler) else decoded

    def _whole_batches(self) -> Iterator[list[Any]]:
        samples = iter(self._samples)
        while len(batch := list(islice(samples, self._batch_size))) >= (self._batch_size if self._drop_last else 1):
            yield batch


def _collated(collate: Callable[[Any], Any], samples: Any) -> Any:
    return Filler(collate(samples.batch)) if isinstance(samples, Filler) else collate(samples)


def _undecoded(dataset: Any) -> Any:
    """A copy that reads all shards in their listed order, and yields for each sample a function that decodes it."""
    if isinstance(dataset, ChainDataset):
        return _altered(dataset, datasets=[_undecoded(part) for part in dataset.datasets])
    if isinstance(dataset, BucketingDataset):
        return _altered(dataset, wrapped_dataset=_undecoded(dataset.wrapped_dataset))
    shards, *reading, decode = dataset._dataset.pipeline
    reading = [stage for stage in reading if getattr(stage, 'f', None) is not wds.shuffle.f]
    pipeline = wds.DataPipeline(ShardList(shards.all_shards), *reading, partial(_put_off, decode))
    return _altered(dataset, _dataset=pipeline)


def _put_off(decode: Any, samples: Iterable[Any]) -> Iterator[Any]:
    return (partial(decode, [sample]) for sample in samples)


def _decoded(batch: list[Any]) -> list[Any]:
    """An item is a list itself where each bucket has its own batch size."""
    return [one for item in batch for one in ([_decoded(item)] if isinstance(item, list) else item())]


def _settings(loader: Loader) -> dict[str, Any]:
    return {name: getattr(loader, name) for name in _LOADER_SETTINGS}


def _altered(original: Original, **attributes: Any) -> Original:
    """A shallow copy, of the same class. It bypasses DataLoader's refusal to change a sampler."""
    twin = copy.copy(original)
    vars(twin).update(attributes)
    if isinstance(twin, DataLoader):
        twin._iterator = None  # the original's persistent workers
    return twin
