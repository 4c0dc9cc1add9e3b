# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The parts that a model mixes into its Trainer, in their order. See ``nemo.core.loops.install``."""

from nemo.core.loops.evaluation.bad_batches import WatchedEvaluation
from nemo.core.loops.evaluation.gather import GatheredEvaluation
from nemo.core.loops.evaluation.sharding import EvaluationShares
from nemo.core.loops.loaders.guards import ListenToGuards
from nemo.core.loops.loaders.lhotse import KeepLhotseSamplers, ShuffleFirstEpochAlike, ShuffleLaterEpochsAlike
from nemo.core.loops.loaders.seeds import SeedEachRank
from nemo.core.loops.loaders.shards import ReadAllShards, ReportShortSchedule
from nemo.core.loops.resume import ResumedEpoch
from nemo.core.loops.train.bad_batches import WatchedTraining
from nemo.core.loops.train.resume import ReadPastTakenBatches
from nemo.core.loops.train.same_run import NoteTakenBatches, RecordedFit, SameRun
from nemo.core.loops.train.uneven_ranks import AgreedEpochs

__all__ = ['SHARED_PARTS', 'shared_parts_with']


def shared_parts_with(on_steps: tuple[type, ...] = (), on_loaders: tuple[type, ...] = ()) -> tuple[type, ...]:
    """The parts that suit any collection, with a collection's own in their places. Earlier parts wrap later ones.

    Args:
        on_steps: Evaluation loops that change a step's outputs before the ranks gather them.
        on_loaders: Data connectors that change a loader before its skipped utterances are hidden.
    """
    return (
        ResumedEpoch,
        RecordedFit,
        SameRun,
        ReadPastTakenBatches,
        SeedEachRank,
        KeepLhotseSamplers,
        ReadAllShards,
        ReportShortSchedule,
        ShuffleFirstEpochAlike,
        ShuffleLaterEpochsAlike,
        WatchedEvaluation,
        GatheredEvaluation,
        *on_steps,
        AgreedEpochs,
        EvaluationShares,
        *on_loaders,
        ListenToGuards,
        WatchedTraining,
        NoteTakenBatches,
    )


SHARED_PARTS = shared_parts_with()
