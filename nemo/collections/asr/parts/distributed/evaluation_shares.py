# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Has each evaluation utterance scored once, in the batch that one process would score it in.

Loaders are built for training, where the ranks need equal batch counts: samplers pad, Lhotse repeats a cut, and tarred
Lhotse data comes whole on every rank, for ever. Evaluation takes the batches of one process instead, and deals them
out in turn. So padding, ``drop_last`` and rounding are the same on any number of ranks.
"""

import math
import os
import warnings
import zlib
from dataclasses import dataclass
from typing import Any

from lightning.fabric.utilities.data import has_iterable_dataset, sized_len
from lightning.pytorch.loops.evaluation_loop import _EvaluationLoop
from lightning.pytorch.trainer.connectors.data_connector import _parse_num_batches
from lightning.pytorch.utilities import CombinedLoader
from torch.utils._pytree import tree_unflatten
from torch.utils.data import DataLoader, DistributedSampler

from nemo.collections.asr.data.tarred_sets import tarred_sets
from nemo.collections.asr.parts.distributed import dealt_batches
from nemo.collections.asr.parts.distributed.exchange import evaluates_apart, gather
from nemo.collections.common.data.lhotse.pipeline import sampler_of, stages
from nemo.collections.common.data.lhotse.stream_order import StreamOrder, is_split

Limit = int | float


@dataclass
class _Description:
    """What a rank tells the others about one loader."""

    contents: int | None  # a checksum, if it is known
    order: Any


class EvaluationShares(_EvaluationLoop):
    """A loader that holds different data on each rank, or picks it in a way of its own, is used as it is."""

    def setup_data(self) -> None:
        before = self._combined_loader
        if not evaluates_apart(self.trainer):
            return super().setup_data()
        with warnings.catch_warnings():
            warnings.filterwarnings('ignore', 'Using `DistributedSampler`')  # about padding that doesn't happen
            super().setup_data()
        loaders = self._combined_loader
        if loaders is None or loaders is before:
            return
        by_rank = gather([_describe(loader) for loader in loaders.flattened], self.trainer)
        shares = []
        for index, loader in enumerate(loaders.flattened):
            descriptions = [own[index] for own in by_rank]
            share, self._max_batches[index] = self._share(loader, self._max_batches[index], descriptions)
            shares.append(share)
        self._combined_loader = _Shares(loaders, shares)

    def _share(self, loader: Any, planned: Limit, descriptions: list[_Description]) -> tuple[Any, Limit]:
        """This rank's loader, and the most batches to take from it."""
        trainer = self.trainer
        rank, world_size = trainer.global_rank, trainer.world_size
        limit = trainer.limit_test_batches if trainer.testing else trainer.limit_val_batches
        contents, order = {one.contents for one in descriptions}, descriptions[0].order
        same_everywhere = world_size == 1 or (len(contents) == 1 and None not in contents)

        if (sampler := sampler_of(loader)) is not None:
            whole = dealt_batches.whole_lhotse_loader(loader)
            if world_size == 1 or not (same_everywhere or is_split(sampler)):
                return whole, planned
            order.impose(whole.sampler)
            return dealt_batches.deal(whole, rank, world_size), planned

        if sets := tarred_sets(loader):
            if planned and (isinstance(limit, int) or limit == 1):
                planned = limit if isinstance(limit, int) else math.inf  # each worker may end on a short batch
            if world_size > 1 and same_everywhere and all(map(_shards, sets)):
                return dealt_batches.deal_tarred(loader, rank, world_size, order), planned
            return loader, planned

        if world_size > 1 and isinstance(loader, DataLoader) and not has_iterable_dataset(loader):
            splits = isinstance(loader.sampler, DistributedSampler) and loader.sampler.num_replicas == world_size
            if (splits or same_everywhere) and (unsplit := dealt_batches.whole_map_loader(loader)) is not None:
                most = math.ceil(len(unsplit) / world_size)
                return dealt_batches.deal(unsplit, rank, world_size), _parse_num_batches(self._stage, most, limit)
        return loader, planned


class _Shares(CombinedLoader):
    """Runs the shares to their end, while ``trainer.val_dataloaders`` still shows the loaders that they came from."""

    def __init__(self, loaders: CombinedLoader, shares: list[Any]) -> None:
        super().__init__(tree_unflatten(shares, loaders._spec), loaders._mode)
        self._flattened, self._spec, self._iterables = shares, loaders._spec, loaders.iterables

    def __len__(self) -> int:
        if self._mode == 'sequential':
            raise NotImplementedError  # or Lightning would stop at the sum of lengths that aren't exact
        return super().__len__()


def _describe(loader: Any) -> _Description:
    if (sampler := sampler_of(loader)) is not None:
        sources = [getattr(stage, name, None) for stage in stages(sampler) for name in ('path', 'tar_paths', 'fields')]
        return _Description(_checksum(list(filter(None, sources))), StreamOrder.draw(sampler))
    dataset = getattr(loader, 'dataset', None)
    sets = tarred_sets(loader)
    listed = [_utterances(one) for one in sets or [dataset]]
    contents = (
        _checksum([listed, [list(map(os.path.basename, _shards(one))) for one in sets]]) if any(listed) else None
    )
    return _Description(contents, getattr(dataset, 'rnd_gen', None))


def _utterances(dataset: Any) -> list[Any]:
    collection = getattr(getattr(dataset, 'manifest_processor', dataset), 'collection', None)
    if not sized_len(collection):
        return []
    return [(getattr(one, 'audio_file', None), getattr(one, 'offset', None)) for one in collection]  # type: ignore[union-attr]


def _shards(tarred_set: Any) -> list[str]:
    return getattr(tarred_set._dataset.pipeline[0], 'all_shards', [])


def _checksum(items: list[Any]) -> int | None:
    return zlib.crc32(repr(items).encode(errors='replace')) if items else None
