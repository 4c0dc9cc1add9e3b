# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds the guards behind a loader, and has them report to the rank that is about to run it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from lightning.pytorch.trainer.connectors.data_connector import _DataConnector
from lightning.pytorch.trainer.states import RunningStage
from torch.utils.data import DataLoader, Dataset, IterableDataset
from typing_extensions import override

from nemo.collections.asr.data.skipped_items import skip_outside_wrappers
from nemo.collections.common.data.bad_samples.findings import Tally
from nemo.collections.common.data.bad_samples.guard import SampleGuard
from nemo.collections.common.data.bad_samples.report import Report
from nemo.collections.common.data.lhotse.manifest_source import ManifestSource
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

    @override
    def _prepare_dataloader(self, dataloader: object, shuffle: bool, mode: RunningStage) -> object:
        model = self.trainer.lightning_module
        guards = guards_of(dataloader) if mode in _SPLITS else []
        for guard in guards:
            guard.purpose = guard.purpose or Purpose.of(model, _SPLITS[mode])
            guard.frames_per_token = _frames_per_token(model)
            guard.ledger.listen()
        loader = super()._prepare_dataloader(dataloader, shuffle, mode)
        is_classic = guards and sampler_of(loader) is None
        if is_classic and isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset):
            skip_outside_wrappers(loader)
        return loader


class Guards:
    """The guards of one data set, as its rank sees them."""

    def __init__(self, loaders: list[Any], loop: Any, split: str) -> None:
        self.all = [guard for loader in loaders for guard in guards_of(loader)]
        self._loaders, self._split = loaders, split
        folder = str(loop.trainer.default_root_dir)  # exp_manager's log folder; Trainer.log_dir is a collective
        if getattr(getattr(loop, '_bad_sample_report', None), 'folder', None) != folder:
            loop._bad_sample_report = Report(folder)
        self._report = loop._bad_sample_report

    @property
    def max_bad_fraction(self) -> float:
        """The most lenient of their limits."""
        return float(max((guard.max_bad_fraction for guard in self.all), default=1))

    @cached_property
    def size(self) -> int:
        """The utterances that the manifests list. Under Lhotse this reads them, so ask only when it matters."""
        return sum(map(_size, self._loaders))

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
    """Each of a loader's guards once, but for those that are turned off."""
    if (sampler := sampler_of(loader)) is not None:
        screens = [getattr(stage, 'predicate', None) for stage in stages(sampler)]
    else:
        screens = [one.manifest_screen for one in _screened_sets(getattr(loader, 'dataset', None), set())]
    guards = dict.fromkeys(getattr(screen, 'sample_guard', None) for screen in screens)
    return [guard for guard in guards if guard is not None and guard.on_bad_sample != 'off']


def _screened_sets(dataset: Any, met: set[int]) -> Iterator[Any]:
    """Also those that a user's map-style wrapper holds, under any name."""
    if dataset is None or id(dataset) in met:
        return
    met.add(id(dataset))
    attributes = getattr(dataset, '__dict__', {})
    if attributes.get('manifest_screen') is not None:
        yield dataset
    parts = getattr(dataset, 'datasets', ())
    parts = list(parts.values() if isinstance(parts, Mapping) else parts if isinstance(parts, Sequence) else ())
    parts += [getattr(dataset, name, None) for name in ('wrapped_dataset', 'dataset')]
    if not isinstance(dataset, IterableDataset):
        parts += [value for value in attributes.values() if isinstance(value, Dataset)]
    for part in parts:
        yield from _screened_sets(part, met)


def _size(loader: object) -> int:
    if (sampler := sampler_of(loader)) is None:
        return sum(map(len, _screened_sets(getattr(loader, 'dataset', None), set())))
    size = 0
    for reader in (stage for stage in stages(sampler) if hasattr(type(stage), 'row_screen')):
        # Of one manifest for each shard, the first stands for all.
        if manifests := [stage for stage in stages(reader) if isinstance(stage, ManifestSource)]:
            size += len(manifests[0]) * len(manifests)
    return size


def _frames_per_token(model: Any) -> int:
    """Only CTC needs an encoder frame for each token."""
    from nemo.collections.asr.losses.ctc import CTCLoss  # its package imports the models

    has_ctc = any(isinstance(getattr(model, name, None), CTCLoss) for name in ('loss', 'ctc_loss'))
    return max(1, getattr(getattr(model, 'encoder', None), 'subsampling_factor', None) or 1) if has_ctc else 1
