# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What one loader will do on the job's ranks."""

import os
from dataclasses import dataclass, field
from typing import Any

from nemo.doctor.report import Finding

__all__ = ['Plan', 'batches_of', 'dealt', 'missing_shards']


@dataclass
class Plan:
    """The lists have an item for each rank, and are None where that isn't known or doesn't apply."""

    name: str
    kind: str
    utterances: int | None = None
    shards: list[int] | None = None
    batches: list[int] | None = None
    is_estimate: bool = False
    remark: str = ''
    findings: list[Finding] = field(default_factory=list)
    # For the memory's projection.
    held_bytes: int = 0  # of manifests, once for each node
    held_rows: int = 0
    batch_seconds: float = 0  # of padded audio
    buffers: list[Any] = field(default_factory=list)

    @property
    def is_training(self) -> bool:
        """Otherwise the batches that one process would make are dealt to the ranks."""
        return self.name.endswith('train_ds')


def dealt(batches: int, world_size: int) -> list[int]:
    """How many each rank gets in turn."""
    return [len(range(rank, batches, world_size)) for rank in range(world_size)]


def batches_of(utterances: int, size: int, drop_last: bool) -> int:
    """Of one stream."""
    return utterances // size if drop_last else -(-utterances // size)


def missing_shards(name: str, urls: list[str]) -> list[Finding]:
    """Addresses and commands are left alone."""
    missing = [url for url in urls if ':' not in url and not os.path.isfile(url)]
    if not missing:
        return []
    cause = f"{len(missing):,} of its {len(urls):,} shards are missing, the first being {missing[0]}"
    return [Finding(name, cause, "Correct tarred_audio_filepaths, or mount the data.")]
