# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Training epochs that skip bad utterances and batches. The ranks share their totals without a collective."""

import itertools
import time
from collections import Counter
from contextlib import ExitStack
from hashlib import sha1
from typing import Any

import torch
from lightning.pytorch.loops.fetchers import _DataFetcher, _PrefetchDataFetcher
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from torch.utils.data import DataLoader
from typing_extensions import override

from nemo.collections.common.data.bad_samples.counts import FEW, STAGES, Sample, Tally
from nemo.core.loops.install import mixed_in
from nemo.core.loops.loaders.guards import Guards, least_batch
from nemo.core.loops.train.uneven_ranks import (
    contributing_nothing,
    has_exact_length,
    repeats_for_ever,
)

__all__ = ['METRIC', 'SharedCounts', 'WatchedTraining']


METRIC = 'train_skipped'
_SUMMED = [f'{kind} {stage}' for kind in ('good', 'skipped', 'bad') for stage in STAGES]
_SECONDS_BETWEEN_UPDATES = 1
_epochs = itertools.count()  # all ranks run the same epochs


class SharedCounts:
    """One epoch's counters in the process group's key-value store. The total 'skipped' counts a repeat once.

    Args:
        is_own: For each utterance that this rank has announced, whether it was the first to, and so counts it. With
            the same dict in every epoch, a rank announces an utterance once in a run.
    """

    def __init__(self, world_size: int, is_own: dict[Sample, bool] | None = None) -> None:
        self._is_own = {} if is_own is None else is_own
        self.totals: Counter[str] = Counter()
        self._prefix = f'nemo/bad_samples/{next(_epochs)}/' if world_size > 1 else None
        self._sent: Counter[str] = Counter()
        self._announced, self._updated_at = 0, 0.0

    def update(self, tally: Tally, at_once: bool = False) -> None:
        """Talks to the store when this rank has a new bad utterance, and otherwise once a second."""
        if self._prefix is None:
            self.totals = tally.counts + Counter(skipped=len(tally.skipped))
            return
        is_due = time.monotonic() > self._updated_at + _SECONDS_BETWEEN_UPDATES
        if not (at_once or is_due or len(tally.skipped) > self._announced):
            return
        new = tally.counts - self._sent
        new['distinct'] = 0
        for finding in itertools.islice(tally.skipped.values(), self._announced, None):
            if finding.sample not in self._is_own:
                digest = sha1(ascii(finding.sample).encode(), usedforsecurity=False).hexdigest()
                self._is_own[finding.sample] = self._add(digest, 1) == 1
            if self._is_own[finding.sample]:
                new.update(skipped=1, distinct=int(finding.counts))
        for name in (*_SUMMED, 'distinct', 'skipped'):
            if new[name] or name == 'skipped' or self.totals['skipped'] or tally.skipped:
                self.totals[name] = self._add(name, new[name])
        self._sent, self._announced, self._updated_at = tally.counts.copy(), len(tally.skipped), time.monotonic()

    def _add(self, name: str, amount: int) -> int:
        return torch.distributed.distributed_c10d._get_default_store().add(f'{self._prefix}{name}', amount)


class WatchedTraining(_TrainingEpochLoop):
    """A wholly bad batch is passed over. Where the ranks count on equal lengths, an idle step takes its place."""

    _guards: Guards | None = None
    _step: ExitStack | None = None  # set while a step that must be taken fetches its batch

    @override
    def run(self, data_fetcher: _DataFetcher) -> None:
        guards = Guards(data_fetcher.combined_loader.flattened, self, 'train')
        if not self.trainer.current_epoch or not hasattr(self, '_last_epoch'):
            self._last_epoch: Counter[str] = Counter()
            self._announced: dict[Sample, bool] = {}
        # An epoch of a loader that repeats is any stretch of its data, so other ranks may meet an utterance each time.
        is_endless = any(map(repeats_for_ever, data_fetcher.combined_loader.flattened))
        self._counts = SharedCounts(self.trainer.world_size, None if is_endless else self._announced)
        if not guards.all or not isinstance(data_fetcher, _PrefetchDataFetcher):
            return super().run(data_fetcher)
        self._guards, self._spare, self._empty_in_a_row = guards, None, 0
        self._lengths_are_exact = all(map(has_exact_length, data_fetcher.combined_loader.flattened))
        vars(data_fetcher)['_watcher'] = self
        try:
            with mixed_in(data_fetcher, _WatchedFetcher):
                super().run(data_fetcher)
            self.judge(at_once=True)
            if guards.tally().skipped and not self.batch_progress.current.ready:
                raise guards.tally().error()
            self._log_skipped()
            self._last_epoch = self._counts.totals
        finally:
            guards.collect()
            guards.start_new_pass()
            self._guards = self._spare = vars(data_fetcher)['_watcher'] = None

    @override
    def advance(self, data_fetcher: _DataFetcher) -> None:
        is_planned = isinstance(data_fetcher, _WatchedFetcher) and self._lengths_are_exact
        with ExitStack() as step:
            self._step = step if is_planned else None
            try:
                super().advance(data_fetcher)
            finally:
                self._step = None
        if self._guards is not None and self.trainer._logger_connector.should_update_logs:
            self._log_skipped()

    def usable(self, batch: Any, loader: Any) -> Any:
        """The batch to take a step with, or None to fetch another."""
        guards: Any = self._guards
        self._empty_in_a_row = self._empty_in_a_row + 1 if batch is None else 0
        # Faults that don't count toward the fraction would otherwise have a rank spin or idle for ever.
        if self._empty_in_a_row > (FEW if guards.max_bad_fraction < 1 else FEW * FEW):
            raise guards.tally().error(f"No utterance is usable in {self._empty_in_a_row} batches in a row.")
        if batch is not None:
            self._spare = batch if self._step is not None else None
        elif self._step is not None:
            batch = self._spare = self._any_batch(loader) if self._spare is None else self._spare
            self._step.enter_context(contributing_nothing(self.trainer.lightning_module))
        return batch

    def _any_batch(self, loader: Any) -> Any:
        copies = least_batch(self.trainer.lightning_module)
        # A dataset may be complete only in a worker, as MagpieTTS's gets its tokenizer there.
        in_worker = bool(loader.num_workers and loader.worker_init_fn)
        batches = DataLoader(
            loader.dataset,
            batch_sampler=([index] * copies for index in range(len(loader.dataset))),
            collate_fn=loader.collate_fn,
            num_workers=int(in_worker),
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context if in_worker else None,
            generator=torch.Generator(),  # or the workers' seed would be a draw from the model's stream
        )
        for batch in batches:
            if batch is not None:
                return batch
            self.judge()
        raise self._guards.tally().error()  # type: ignore[union-attr]

    def judge(self, at_once: bool = False) -> None:
        """Reports what was found, and stops the run if it is too much."""
        guards: Any = self._guards
        guards.collect()
        tally = guards.tally()
        self._counts.update(tally, at_once)
        if self._counts.totals['distinct'] > FEW:
            # A damaged shard must not weigh more for being near the front. Cut manifests and Shar have no known size.
            known = Counter({f'good {stage}': self._last_epoch[f'good {stage}'] for stage in STAGES})
            tally.stop_if_too_bad(guards.max_bad_fraction, self._counts.totals | known, lambda: guards.size)

    def _log_skipped(self) -> None:
        skipped, trainer = self._counts.totals['skipped'], self.trainer
        if skipped or METRIC in trainer.callback_metrics:
            trainer.callback_metrics[METRIC] = torch.tensor(float(skipped))
            trainer._logger_connector.log_metrics({METRIC: trainer.callback_metrics[METRIC]})


class _WatchedFetcher(_PrefetchDataFetcher):
    _watcher: WatchedTraining

    @override
    def __next__(self) -> Any:
        while True:
            try:
                batch, *position = super().__next__()
            except StopIteration:
                self._watcher.judge()  # before the ranks agree on the end, so that all get the last findings
                raise
            self._watcher.judge()
            if (batch := self._watcher.usable(batch, self.combined_loader.flattened[0])) is not None:
                return batch, *position
            if self.length is not None:  # limit_train_batches counts steps
                self.fetched, self.done = self.fetched - 1, False
