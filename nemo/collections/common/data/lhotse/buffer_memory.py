# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Projects the memory of Lhotse's buffers, which hold the audio itself when the data is tarred."""

import os
from dataclasses import dataclass
from itertools import islice
from math import inf
from typing import Any

from lhotse.dataset import DynamicBucketingSampler, DynamicCutSampler

from nemo.collections.common.data.lhotse.nemo_adapters import LazyNeMoTarredIterator
from nemo.collections.common.data.lhotse.sampler_graph import repeats, sampler_of, stages
from nemo.core.shared_memory.limits import memory_limit, ranks_on_this_node
from nemo.utils import logging

__all__ = ['Buffer', 'buffer_advice', 'buffers_of', 'warn_of_large_buffers']


_MOST_SOURCES_SAMPLED = 8
_BYTES_A_SECOND = 2 * 16000  # for a shard whose size can't be asked for: 16-bit WAV at 16 kHz


@dataclass(frozen=True)
class Buffer:
    """One sampler's, in one worker. A bucketing sampler adds the shuffle buffer's size to its own."""

    shuffle_cuts: int
    bucket_cuts: int
    bytes_a_cut: float
    most_cuts: float

    @property
    def size(self) -> float:
        """Bytes, once it is full."""
        return min(self.shuffle_cuts + self.bucket_cuts, self.most_cuts) * self.bytes_a_cut


def buffers_of(loader: Any) -> list[Buffer]:
    """Those that hold audio. The size of a cut is that of the first shard's, over a few sources."""
    found = []
    sampler = sampler_of(loader)
    for stage in stages(sampler) if sampler is not None else ():
        if isinstance(stage, DynamicBucketingSampler):
            shuffled = getattr(stage, 'added_shuffle_cuts', 0)
            sizes = shuffled, stage.buffer_size - shuffled
        elif isinstance(stage, DynamicCutSampler) and stage.shuffle:
            sizes = stage.shuffle_buffer_size or 0, 0
        else:
            continue
        sources = [one for one in stages(stage) if isinstance(one, LazyNeMoTarredIterator)]
        spread = sources[:: max(1, len(sources) // _MOST_SOURCES_SAMPLED)]
        if samples := list(filter(None, map(_first_shard, islice(spread, _MOST_SOURCES_SAMPLED)))):
            size, rows = map(sum, zip(*samples, strict=True))
            shards = sum(len(source.shard_ids) for source in sources)
            found.append(Buffer(*sizes, size / rows, inf if repeats(stage) else shards * rows / len(samples)))
    return found


def buffer_advice(buffers: list[Buffer], processes: int, limit: int | None) -> str | None:
    """What to tell the user, if so many processes' buffers would take over half of the limit."""
    projected = processes * sum(buffer.size for buffer in buffers)
    if limit is None or projected <= limit / 2:
        return None
    a_cut_each = processes * sum(buffer.bytes_a_cut for buffer in buffers)
    fitting, bucket_cuts = int(limit / 2 / a_cut_each), max(buffer.bucket_cuts for buffer in buffers)
    setting = f"shuffle_buffer_size={fitting - bucket_cuts}"
    if bucket_cuts and fitting <= bucket_cuts:
        setting = f"shuffle_buffer_size=0 and bucket_buffer_size={fitting}"
    return (
        f"Lhotse's buffers hold the audio of tarred data. In this node's {processes} loader processes they will fill "
        f"about {projected / 2**30:.1f} GiB, of the {limit / 2**30:.1f} GiB that the job may use. To stay within "
        f"half, set {setting}, or use fewer workers."
    )


def warn_of_large_buffers(loader: Any, world_size: int | None) -> None:
    """Changes nothing, and never raises. Without a world size, the sampler has found its own."""
    try:
        ranks = ranks_on_this_node(world_size or getattr(sampler_of(loader), 'world_size', 1))
        advice = buffer_advice(buffers_of(loader), max(loader.num_workers, 1) * ranks, memory_limit())
    except Exception as error:
        logging.info(f"The memory of Lhotse's buffers can't be projected: {error!r}")
        return
    if advice:
        logging.warning(advice)


def _first_shard(source: Any) -> tuple[float, int] | None:
    """Its bytes and rows."""
    if source.use_ais_get_batch:  # its cuts hold only addresses
        return None
    shard = source.shard_ids[0]
    try:
        durations = [row.get('duration') for row in source.shard_id_to_manifest[shard]]
    except (OSError, ValueError):  # the loader names the fault when it gets there
        return None
    path = source.shard_id_to_tar_path[shard]
    seconds = sum(one for one in durations if isinstance(one, int | float) and 0 < one < inf)
    size = os.path.getsize(path) if os.path.isfile(path) else _BYTES_A_SECOND * seconds
    return (size, len(durations)) if durations else None
