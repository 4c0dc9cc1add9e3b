# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Evaluation that says how many utterances its metrics lack."""

from typing import Any

from lightning.pytorch.loops.evaluation_loop import _EvaluationLoop
from torch.utils._pytree import tree_leaves
from typing_extensions import override

from nemo.collections.common.data.bad_samples.counts import Tally
from nemo.core.loops.collectives import evaluates_apart, gather, next_forward_initialises
from nemo.core.loops.loaders.guards import Guards

__all__ = ['WatchedEvaluation']


class WatchedEvaluation(_EvaluationLoop):
    """Wraps GatheredEvaluation, and uses its names and sizes of the sets."""

    _sets: Any
    _utterances: list[int]
    _spare: Any = None  # the last batch of the set under way

    @override
    def run(self) -> Any:
        self._guards: list[Guards] = []
        try:
            return super().run()
        finally:
            self._spare = None
            for guards in self._guards:
                guards.collect()
                guards.start_new_pass()

    @override
    def on_run_start(self) -> None:
        loaders = tree_leaves(self._combined_loader.iterables)  # type: ignore[union-attr]
        self._guards = [Guards([one], self, 'test' if self.trainer.testing else 'validation') for one in loaders]
        super().on_run_start()

    @override
    def _evaluation_step(self, batch: Any, batch_idx: int, dataloader_idx: int, *args: Any) -> None:
        guards = self._guards[dataloader_idx]
        guards.collect()
        if batch_idx == 0:
            self._spare = None
        if batch is None and guards.all and self._spare is not None and hasattr(self._combined_loader, 'fillers'):
            batch = self._spare  # so that the other ranks' hooks find this one in their collectives
            self._combined_loader.fillers.add((dataloader_idx, batch_idx))  # type: ignore[union-attr]
        if batch is not None or not guards.all:
            self._spare = batch if self.trainer.world_size > 1 else None
            super()._evaluation_step(batch, batch_idx, dataloader_idx, *args)
        elif self.trainer.world_size > 1 and not evaluates_apart(self.trainer):
            raise guards.tally().error("A whole batch is bad, and ranks that evaluate in lockstep can't skip one.")
        elif self.trainer.world_size > 1 and next_forward_initialises(self.trainer):
            raise guards.tally().error("A whole batch is bad, and the model needs it to initialise its weights.")

    @override
    def _on_evaluation_epoch_end(self) -> None:
        trainer = self.trainer
        for guards in self._guards:
            guards.collect()
        by_rank = gather([guards.tally() for guards in self._guards], trainer)
        tallies = [Tally.of_all(of_set) for of_set in zip(*by_rank, strict=True)]
        limit = trainer.limit_test_batches if trainer.testing else trainer.limit_val_batches
        read_all = isinstance(limit, float) and limit == 1 and not trainer.sanity_checking
        for guards, tally, scored in zip(self._guards, tallies, self._utterances, strict=False):
            tally.stop_if_too_bad(guards.max_bad_fraction)
            if tally.skipped and read_all and not scored:
                raise tally.error()
        skipped = [len(tally.skipped) for tally in tallies]
        self._has_skipped = any(skipped) or getattr(self, '_has_skipped', False)
        if self._has_skipped:
            self._sets.log_counts('skipped', skipped)
        super()._on_evaluation_epoch_end()
