# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds the tarred data sets behind a loader."""

from typing import Any

from torch.utils.data import ChainDataset, DataLoader

from nemo.collections.asr.data.audio_to_text import BucketingDataset
from nemo.utils import webdataset as wds


def tarred_sets(loader: object) -> list[Any]:
    """The tarred sets that the loader reads through once, in buckets or not. Empty if it does anything else.

    Their length is that of the manifest. It says neither how much a rank gets, nor in how many batches.
    """
    return _sets_in(loader.dataset) if isinstance(loader, DataLoader) else []


def _sets_in(dataset: Any) -> list[Any]:
    iterates = getattr(type(dataset), '__iter__', None)
    if iterates is not ChainDataset.__iter__ and not getattr(iterates, '__module__', '').startswith(__package__):
        return []  # a subclass that iterates in its own way may never end
    if isinstance(dataset, ChainDataset):
        groups = [_sets_in(part) for part in dataset.datasets]
        return [one for group in groups for one in group] if all(groups) else []
    if isinstance(dataset, BucketingDataset):
        return _sets_in(dataset.wrapped_dataset)
    pipeline = getattr(dataset, '_dataset', None)
    return [dataset] if isinstance(pipeline, wds.DataPipeline) and pipeline.repetitions == 1 else []
