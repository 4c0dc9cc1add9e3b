# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds the guards behind a loader, and has them report to the rank that is about to run it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lightning.pytorch.trainer.connectors.data_connector import _DataConnector
from lightning.pytorch.trainer.states import RunningStage

from nemo.collections.common.data.bad_samples.findings import Tally
from nemo.collections.common.data.bad_samples.guard import SampleGuard
from nemo.collections.common.data.bad_samples.report import Report
from nemo.collections.common.data.lhotse.pipeline import sampler_of, stages
from nemo.core.utils.data_purpose import Purpose

_SPLITS = {
    RunningStage.TRAINING: 'train',
    RunningStage.SANITY_CHECKING: 'validation',
    RunningStage.VALIDATING: 'validation',
    RunningStage.TESTING: 'test',
}


class ListenToGuards(_DataConnector):
    """Also gives a purpose to loaders that the model didn't build."""

    def _prepare_dataloader(self, dataloader: object, shuffle: bool, mode: RunningStage) -> object:
        model = self.trainer.lightning_module
        for guard in guards_of(dataloader) if mode in _SPLITS else ():
            guard.purpose = guard.purpose or Purpose.of(model, _SPLITS[mode])
            guard.frames_per_token = _frames_per_token(model)
            guard.ledger.listen()
        return super()._prepare_dataloader(dataloader, shuffle, mode)


class Guards:
    """The guards of one data set, as its rank sees them."""

    def __init__(self, loaders: list[Any], loop: Any, split: str) -> None:
        self.all = [guard for loader in loaders for guard in guards_of(loader)]
        self._split = split
        folder = str(loop.trainer.default_root_dir)  # exp_manager's log folder; Trainer.log_dir is a collective
        if getattr(getattr(loop, '_bad_sample_report', None), 'folder', None) != folder:
            loop._bad_sample_report = Report(folder)
        self._report = loop._bad_sample_report

    @property
    def max_bad_fraction(self) -> float:
        """The most lenient of their limits."""
        return float(max((guard.max_bad_fraction for guard in self.all), default=1))

    def collect(self) -> None:
        """Takes in what the workers have found, and lists it in the report."""
        for guard in self.all:
            self._report.add(guard.ledger.collect(), self._split)

    def tally(self) -> Tally:
        """Of the pass so far."""
        return self.all[0].ledger.tally if len(self.all) == 1 else Tally.of_all(one.ledger.tally for one in self.all)

    def start_new_pass(self) -> None:
        """Clears the counts."""
        for guard in self.all:
            guard.ledger.start_new_pass()


def guards_of(loader: object) -> list[SampleGuard]:
    """Each one once."""
    if (sampler := sampler_of(loader)) is not None:
        screens = [getattr(stage, 'predicate', None) for stage in stages(sampler)]
    else:
        screens = list(_screens(getattr(loader, 'dataset', None)))
    return list(dict.fromkeys(screen.sample_guard for screen in screens if hasattr(screen, 'sample_guard')))  # type: ignore[union-attr]


def _screens(dataset: Any) -> Iterator[Any]:
    yield getattr(dataset, 'manifest_screen', None)
    parts = getattr(dataset, 'datasets', ())
    parts = list(parts.values() if isinstance(parts, Mapping) else parts if isinstance(parts, Sequence) else ())
    for part in (*parts, getattr(dataset, 'wrapped_dataset', None), getattr(dataset, 'dataset', None)):
        if part is not None:
            yield from _screens(part)


def _frames_per_token(model: Any) -> int:
    """Only CTC needs an encoder frame for each token."""
    from nemo.collections.asr.losses.ctc import CTCLoss  # its package imports the models

    has_ctc = any(isinstance(getattr(model, name, None), CTCLoss) for name in ('loss', 'ctc_loss'))
    return max(1, getattr(getattr(model, 'encoder', None), 'subsampling_factor', None) or 1) if has_ctc else 1
