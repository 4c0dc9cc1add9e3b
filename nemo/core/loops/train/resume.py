# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Resumes in the middle of an epoch whose end only the data can tell."""

import time

from lightning.fabric.utilities.types import _Stateful
from lightning.pytorch.loops.fetchers import _DataFetcher, _PrefetchDataFetcher
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from typing_extensions import override

from nemo.core.checkpoints.rank_zero import from_rank_zero
from nemo.core.loops.train.uneven_ranks import AgreedBatches, has_exact_length, repeats_for_ever
from nemo.utils import logging

__all__ = ['ReadPastTakenBatches']


class ReadPastTakenBatches(_TrainingEpochLoop):
    """An epoch loop, around ``AgreedEpochs``, that skips the batches which a resumed epoch has trained on.

    A loader starts again from its first batch, and without an exact length nothing says how many of its batches are
    left. So the epoch is started as it first was, and the batches already taken are read and dropped.
    """

    # Beyond this, a job with a time limit might spend all of it here.
    most_seconds_to_read = 600.0

    @override
    def on_run_start(self, data_fetcher: _DataFetcher) -> None:
        progress, planned = self.batch_progress.current, data_fetcher.length
        if not (self.restarting and progress.ready and self._only_data_ends_the_epoch(data_fetcher)):
            return super().on_run_start(data_fetcher)
        taken, progress.ready, self._restarting = progress.ready, 0, False
        try:
            super().on_run_start(data_fetcher)
        finally:
            progress.ready, self._restarting = taken, True
        batches: AgreedBatches = self._batches
        logging.info(f"Reading past the {taken} batches that this epoch has trained on.")
        if unread := taken - self._drop(batches, taken):
            logging.warning(
                f"Reading past {taken} batches would take too long. The epoch goes on from batch {taken - unread} of "
                "its data, so its number of steps may differ. trainer.max_steps fixes the total."
            )
            data_fetcher.fetched, data_fetcher.length = data_fetcher.fetched + unread, planned
            data_fetcher.done |= planned is not None and data_fetcher.fetched >= planned
        self.batch_progress.is_last_batch = batches.done

    def _only_data_ends_the_epoch(self, data_fetcher: _DataFetcher) -> bool:
        loaders = data_fetcher.combined_loader.flattened
        return (
            isinstance(data_fetcher, _PrefetchDataFetcher)
            and not self.batch_progress.is_last_batch
            and not getattr(self, 'is_at_position', False)
            and not all(map(repeats_for_ever, loaders))
            and not all(map(has_exact_length, loaders))
            and not any(isinstance(loader, _Stateful) for loader in loaders)
        )

    def _drop(self, batches: AgreedBatches, count: int) -> int:
        """Drops batches, and returns ``count``, or fewer once the pace shows that they would take too long."""
        start = time.monotonic()
        for dropped in range(count):
            if batches.done:
                break
            spent, limit = time.monotonic() - start, self.most_seconds_to_read
            if from_rank_zero(self.trainer, spent >= limit / 20 and spent * count >= limit * dropped):
                return dropped
            next(batches)
        return count
