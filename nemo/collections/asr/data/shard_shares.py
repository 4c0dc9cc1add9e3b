# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Splits tar shards among ranks, leaving none out."""

from collections.abc import Sequence

from nemo.utils import logging
from nemo.utils import webdataset as wds


class ShardShare(list[str]):
    """One rank's run of consecutive shards. The first ranks get one more, if the ranks don't divide them."""

    def __init__(self, shards: Sequence[str], rank: int, world_size: int) -> None:
        size, left_over = divmod(len(shards), world_size)
        start = rank * size + min(rank, left_over)
        self.all_shards = list(shards)
        super().__init__(self.all_shards[start : start + size + (rank < left_over)])
        if left_over:
            logging.warning(
                f"{world_size} ranks share {len(shards)} shards, so {world_size - left_over} of them will be idle for "
                "part of each training epoch. A multiple of the number of ranks avoids that."
            )


class ShardList(wds.SimpleShardList):  # type: ignore[misc]
    """Unlike its base class, it may be empty."""

    def __init__(self, urls: Sequence[str]) -> None:
        self.all_shards = list(getattr(urls, 'all_shards', urls))
        super().__init__(self.all_shards)
        self.urls = list(urls)
