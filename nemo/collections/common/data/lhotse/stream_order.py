# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Makes the Lhotse samplers of several processes produce the same stream of batches.

A map-style sampler on each rank builds all batches, and keeps every n-th. That partitions the data only if all ranks
build the same ones. Otherwise utterances are lost and repeated, and the ranks' batch counts differ.
"""

from dataclasses import dataclass
from typing import Any

from lhotse.dataset import DynamicBucketingSampler
from lhotse.dataset.dataloading import resolve_seed
from lhotse.dataset.sampling.base import CutSampler

from nemo.collections.common.data.lhotse.pipeline import stages
from nemo.utils import logging, logging_mode


@dataclass(frozen=True)
class StreamOrder:
    """All that may make one process's stream differ from another's. Draw it on one, and impose it on all."""

    seed: int
    # Each process estimates these from the start of its own stream.
    duration_bins: list[Any]

    @classmethod
    def draw(cls, sampler: CutSampler) -> 'StreamOrder':
        """Draws anew each time, as the sampler itself would for each pass."""
        modes = [mode for stage in stages(sampler) for mode in _seed_modes(stage).values()]
        return cls(resolve_seed(modes[0]) if modes else 0, [stage.duration_bins for stage in _bucketing(sampler)])

    def impose(self, sampler: CutSampler) -> None:
        """Sets the order of the passes that start from now on. Seeds given as numbers stay."""
        for index, stage in enumerate(stages(sampler)):
            if modes := _seed_modes(stage):
                stage._seed_modes = modes
                vars(stage).update(dict.fromkeys(modes, self.seed + index))
        for stage, bins in zip(_bucketing(sampler), self.duration_bins, strict=False):
            stage.duration_bins = bins
            if stage.concurrent:
                stage.concurrent = False
                logging.info(
                    "concurrent_bucketing is off for a stream that ranks share: it makes batches depend on timing.",
                    mode=logging_mode.ONCE,
                )


def is_split(sampler: CutSampler) -> bool:
    """Whether it keeps only this rank's share of its batches."""
    return any(isinstance(stage, CutSampler) and stage.world_size > 1 for stage in stages(sampler))


def _seed_modes(stage: Any) -> dict[str, Any]:
    """The stage's seeds that each process would draw for itself, such as 'trng', by attribute."""
    given = {name: getattr(stage, name, None) for name in ('seed', 'shard_seed')}
    return getattr(stage, '_seed_modes', {name: mode for name, mode in given.items() if isinstance(mode, str)})


def _bucketing(sampler: CutSampler) -> list[Any]:
    return [stage for stage in stages(sampler) if isinstance(stage, DynamicBucketingSampler)]
