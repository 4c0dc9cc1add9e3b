# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Splits tar shards among ranks, with the odd ones in reserve for a loop that can cope with uneven ranks."""

from collections.abc import Iterator, Sequence
from math import ceil

from nemo.core.utils.nested_datasets import inner_datasets, nested_datasets
from nemo.utils import logging, logging_mode
from nemo.utils import webdataset as wds

__all__ = ['ShardList', 'ShardShare', 'shard_lists']


class ShardShare(list[str]):
    """One rank's run of consecutive shards. The first ranks also get one each of those that are left over."""

    def __init__(self, shards: Sequence[str], rank: int, world_size: int) -> None:
        self.all_shards, self.world_size = list(shards), world_size
        size = len(shards) // world_size
        left_over = self.all_shards[size * world_size :]
        super().__init__(self.all_shards[rank * size :][:size] + left_over[rank:][:1])


class ShardList(wds.SimpleShardList):  # type: ignore[misc]
    """Gives all ranks the same number of shards, until ``take_all()``. Unlike its base class, it may be empty."""

    def __init__(self, urls: Sequence[str]) -> None:
        self.all_shards = list(getattr(urls, 'all_shards', urls))
        super().__init__(self.all_shards)
        self._share, self._world_size = list(urls), getattr(urls, 'world_size', 1)
        size, self._left_out = divmod(len(self.all_shards), self._world_size)
        self.urls = self._share[:size]
        # How much more the fullest rank has than the average one.
        self.imbalance = ceil(len(self.all_shards) / self._world_size) * self._world_size / len(self.all_shards)

    def take_all(self) -> None:
        """Adds this rank's odd shard, if it has one."""
        self.urls, self._left_out = self._share, 0

    def __iter__(self) -> Iterator[dict[str, str]]:
        if self._left_out:
            fault = f"{self._world_size} ranks can't share {len(self.all_shards)} shards evenly"
            remedy = "Use a multiple of the number of ranks, or train an ASR model on it with a Trainer."
            if not self.urls:
                raise ValueError(f"{fault}. {remedy}")
            logging.warning(f"{fault}, so {self._left_out} are left out. {remedy}", mode=logging_mode.ONCE)
        yield from super().__iter__()


def shard_lists(dataset: object) -> Iterator[ShardList]:
    """The shard list of a tarred dataset, or those of all the datasets in a chain, bucket, concatenation or mix."""
    for one in nested_datasets(dataset, inner_datasets):
        if isinstance(pipeline := getattr(one, '_dataset', None), wds.DataPipeline):
            yield from (stage for stage in pipeline.pipeline if isinstance(stage, ShardList))
