# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds the guards behind a loader, and has them report to the rank that is about to run it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from lightning.pytorch.trainer.connectors.data_connector import _DataConnector
from lightning.pytorch.trainer.states import RunningStage
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset
from typing_extensions import override

from nemo.collections.common.data.bad_samples.counts import Tally
from nemo.collections.common.data.bad_samples.policy import SampleGuard
from nemo.collections.common.data.bad_samples.report import Report
from nemo.collections.common.data.checked_audio import is_users_code, skip_outside_overrides
from nemo.collections.common.data.lhotse.manifest_source import ManifestSource
from nemo.collections.common.data.lhotse.sampler_graph import sampler_of, stages
from nemo.core.utils.loader_setup import Purpose
from nemo.core.utils.nested_datasets import inner_datasets, nested_datasets

__all__ = ['Guards', 'ListenToGuards', 'guards_of', 'least_batch', 'skip_outside_wrappers']


_PASS_NONE_ON = (Subset, ConcatDataset)
_SPLITS = {
    RunningStage.TRAINING: 'train',
    RunningStage.SANITY_CHECKING: 'validation',
    RunningStage.VALIDATING: 'validation',
    RunningStage.TESTING: 'test',
}


class ListenToGuards(_DataConnector):
    """Has each loader's guards report to this rank, and gives a purpose to loaders that the model didn't build."""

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
            skip_outside_wrappers(loader, least_batch(model) if mode == RunningStage.TRAINING else 1)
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
        """The counts of the pass so far."""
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
        screens = [one.manifest_screen for one in _screened_sets(getattr(loader, 'dataset', None))]
    guards = dict.fromkeys(getattr(screen, 'sample_guard', None) for screen in screens)
    return [guard for guard in guards if guard is not None and guard.on_bad_sample != 'off']


def least_batch(model: object) -> int:
    """The fewest utterances that the model can train on. Where skipping leaves fewer, they are repeated."""
    return getattr(model, '_least_training_batch', 1)


def skip_outside_wrappers(loader: DataLoader[Any], least: int = 1) -> None:
    """Hides skipped utterances from a map-style loader's dataset wrappers and collate function, if the user's own."""
    wrappers = _users_classes(loader.dataset)
    if wrappers or least > getattr(loader.collate_fn, '_least', 1) or not hasattr(loader.collate_fn, 'drops_skipped'):
        loader.collate_fn = _CollateUsable(loader.collate_fn, loader.batch_sampler is not None, wrappers, least)


class _CollateUsable:
    """Has the attributes of the function that it wraps, since a callback may tune a collator through its loader."""

    drops_skipped = True

    def __init__(self, collate: Callable[[Any], Any], is_batched: bool, wrappers: list[type], least: int = 1) -> None:
        vars(self).update(_collate=collate, _is_batched=is_batched, _wrappers=wrappers, _least=least)
        for wrapper in wrappers:  # here, so that it also happens in a worker that imports the class anew
            skip_outside_overrides(wrapper)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return _CollateUsable, (self._collate, self._is_batched, self._wrappers, self._least)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._collate, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._collate, name, value)

    def __call__(self, items: Any) -> Any:
        if self._is_batched and isinstance(items, list):
            least, items = min(self._least, len(items)), [item for item in items if item is not None]
            items *= least if len(items) < least else 1
        return None if items is None or (isinstance(items, list) and not items) else self._collate(items)


def _users_classes(dataset: object) -> list[type]:
    """The classes of the user's outermost wrappers. torch's own wrappers pass None on."""
    datasets = nested_datasets(
        dataset, lambda one: _held_datasets(one) if type(one) in _PASS_NONE_ON else (), once=True
    )
    classes = (type(one) for one in datasets if type(one) not in _PASS_NONE_ON)
    return [one for one in classes if is_users_code(one) and not hasattr(one, 'manifest_screen')]


def _screened_sets(dataset: object) -> list[Any]:
    """The datasets inside this one that have a manifest screen, each of them once."""
    datasets = nested_datasets(dataset, _held_datasets, once=True)
    return [one for one in datasets if getattr(one, '__dict__', {}).get('manifest_screen') is not None]


def _held_datasets(dataset: object) -> list[object]:
    """The datasets directly inside this one. A user's map-style wrapper may hold them under any name."""
    attributes = () if isinstance(dataset, IterableDataset) else getattr(dataset, '__dict__', {}).values()
    named = [value for value in attributes if isinstance(value, Dataset)]
    return [*inner_datasets(dataset), getattr(dataset, 'dataset', None), *named]


def _size(loader: object) -> int:
    if (sampler := sampler_of(loader)) is None:
        return sum(map(len, _screened_sets(getattr(loader, 'dataset', None))))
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
