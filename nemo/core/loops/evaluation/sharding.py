# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Has each evaluation utterance scored once, in steps that are alike on all ranks.

Loaders are built for training, where the ranks need equal batch counts: samplers pad, Lhotse repeats a cut, and tarred
Lhotse data comes in full on every rank, for ever. Evaluation takes the batches of one process instead, and hands them
to the ranks in turn. So ``drop_last`` drops the same on any number of ranks, and only the last batches are made anew.
A model whose losses have no known weights sets ``_evaluates_whole_batches``, and then none is.
"""

import math
import os
import warnings
import zlib
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from lightning.fabric.utilities.data import has_iterable_dataset
from lightning.pytorch.loops.evaluation_loop import _EvaluationLoop
from lightning.pytorch.trainer.connectors.data_connector import _parse_num_batches
from lightning.pytorch.utilities import CombinedLoader
from torch.utils._pytree import tree_unflatten
from torch.utils.data import DataLoader, DistributedSampler
from typing_extensions import override

from nemo.collections.common.data.lhotse.sampler_graph import StreamOrder, is_split, sampler_of, stages
from nemo.collections.common.data.shard_shares import shard_lists
from nemo.collections.common.data.tarred_sets import tarred_sets
from nemo.core.loops.collectives import evaluates_apart, gather, next_forward_initialises
from nemo.core.loops.evaluation.even_steps import Filler, MatchedSteps, counting_for_nothing
from nemo.core.loops.evaluation.sharded_loaders import (
    shard_map_loader,
    shard_tarred_loader,
    steps_per_rank,
    unsharded_lhotse_loader,
    unsharded_map_loader,
)
from nemo.core.utils.dataset_entries import audio_of, entries_of

__all__ = ['EvaluationShares', 'Limit']


Limit = int | float


@dataclass
class _Description:
    """What a rank tells the others about one loader."""

    contents: int | None  # a checksum, if it is known
    order: Any


class EvaluationShares(_EvaluationLoop):
    """An evaluation loop that runs this rank's shard of each loader.

    A loader that holds different data on each rank, or picks it in a way of its own, keeps its batches.
    """

    @override
    def setup_data(self) -> None:
        if not evaluates_apart(self.trainer):
            return super().setup_data()
        with warnings.catch_warnings():
            warnings.filterwarnings('ignore', 'Using `DistributedSampler`')  # about padding that doesn't happen
            super().setup_data()
        loaders = self._combined_loader
        if loaders is None or isinstance(loaders, _Shares) or not self._is_sequential:
            return
        if self.trainer.sanity_checking and next_forward_initialises(self.trainer):
            return  # other batches than Lightning's would give the training other initial weights
        by_rank = gather([_describe(loader) for loader in loaders.flattened], self.trainer)
        shares = []
        for index, loader in enumerate(loaders.flattened):
            descriptions = [own[index] for own in by_rank]
            share, self._max_batches[index] = self._share(loader, self._max_batches[index], descriptions)
            shares.append(share)
        self._combined_loader = _Shares(loaders, shares)

    @override
    def _evaluation_step(self, batch: Any, batch_idx: int, dataloader_idx: int, *args: Any) -> None:
        self.is_filler_step = (dataloader_idx, batch_idx) in getattr(self._combined_loader, 'fillers', ())
        model = self.trainer.lightning_module
        with counting_for_nothing(model, self._results) if self.is_filler_step else nullcontext():
            super()._evaluation_step(batch, batch_idx, dataloader_idx, *args)

    def _share(self, loader: Any, planned: Limit, descriptions: list[_Description]) -> tuple[Any, Limit]:
        """This rank's loader, and the most batches to take from it."""
        trainer = self.trainer
        rank, world_size = trainer.global_rank, trainer.world_size
        limit = trainer.limit_test_batches if trainer.testing else trainer.limit_val_batches
        contents, order = {one.contents for one in descriptions}, descriptions[0].order
        whole = getattr(trainer.lightning_module, '_evaluates_whole_batches', False)
        same_everywhere = world_size == 1 or (len(contents) == 1 and None not in contents)

        if (sampler := sampler_of(loader)) is not None:
            one_pass = unsharded_lhotse_loader(loader)
            if world_size == 1 or not (same_everywhere or is_split(sampler)):
                return one_pass, planned
            order.impose(one_pass.sampler)
            return shard_map_loader(one_pass, rank, world_size, same_sizes=not is_split(sampler), whole=whole), planned

        if sets := tarred_sets(loader):
            if planned and (isinstance(limit, int) or limit == 1):
                planned = limit if isinstance(limit, int) else math.inf  # each worker may end on a short batch
            if world_size > 1 and same_everywhere and all(map(_shards, sets)):
                return shard_tarred_loader(loader, rank, world_size, order), planned

        elif world_size > 1 and isinstance(loader, DataLoader) and not has_iterable_dataset(loader):
            splits = isinstance(loader.sampler, DistributedSampler) and loader.sampler.num_replicas == world_size
            if (splits or same_everywhere) and (unsplit := unsharded_map_loader(loader)) is not None:
                rounds = math.ceil(len(unsplit) / world_size)
                if (planned := _parse_num_batches(self._stage, rounds, limit)) == rounds:
                    planned = steps_per_rank(unsplit, world_size, whole)
                return shard_map_loader(unsplit, rank, world_size, whole=whole), planned

        if any(shards.imbalance > 1 for shards in shard_lists(getattr(loader, 'dataset', None))):
            return MatchedSteps(loader, trainer), planned  # or the odd shards would give some ranks more steps
        return loader, planned


class _Shares(CombinedLoader):
    """Runs the shares to their end, while ``trainer.val_dataloaders`` still shows the loaders that they came from."""

    def __init__(self, loaders: CombinedLoader, shares: list[Any]) -> None:
        super().__init__(tree_unflatten(shares, loaders._spec), loaders._mode)
        self._flattened, self._spec, self._iterables = shares, loaders._spec, loaders.iterables
        self.fillers: set[tuple[int, int]] = set()  # by loader and step

    def __iter__(self) -> '_Shares':
        self.fillers = set()
        return super().__iter__()

    def __next__(self) -> tuple[Any, int, int]:
        batch, step, index = super().__next__()
        samplers = (getattr(self._flattened[index], name, None) for name in ('sampler', 'batch_sampler'))
        if isinstance(batch, Filler) or any(step in getattr(sampler, 'filler_steps', ()) for sampler in samplers):
            self.fillers.add((index, step))
        return batch.batch if isinstance(batch, Filler) else batch, step, index

    def __len__(self) -> int:
        raise NotImplementedError  # or Lightning would stop at the sum of lengths that aren't exact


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
    return [audio_of(entry) for entry in entries_of(dataset)]


def _shards(tarred_set: Any) -> list[str]:
    return getattr(tarred_set._dataset.pipeline[0], 'all_shards', [])


def _checksum(items: list[Any]) -> int | None:
    return zlib.crc32(repr(items).encode(errors='replace')) if items else None
