# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Keeps each result at the position of its input, when a loader leaves inputs out."""

import copy
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lhotse import Recording
from lhotse.dataset import DynamicCutSampler
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler

from nemo.collections.asr.parts.transcription.checked_batches import INDEX_FIELD, CheckedBatches, cause_of, unchanged
from nemo.collections.asr.parts.transcription.empty_results import empty_like
from nemo.utils import logging

__all__ = ['InputPlaces']


class InputPlaces:
    """Iterates over a loader that reads ``manifest.json`` in a scratch folder, and knows each batch's inputs.

    Any other loader, such as the caller's own or one that shuffles, is iterated as it is.
    ``example`` is a batch's results, whose form the empty ones take if no input can be read.
    """

    def __init__(self, loader: Any, folder: str, config: Any, example: Any) -> None:
        self._on_bad_sample = getattr(config, 'on_bad_sample', None)
        if self._on_bad_sample not in (None, 'error', 'skip'):
            raise ValueError(f"on_bad_sample is {self._on_bad_sample!r}. It must be 'error', 'skip' or None.")
        if getattr(config, 'partial_hypothesis', None):
            if self._on_bad_sample == 'skip':
                raise ValueError("on_bad_sample='skip' can't be used with partial_hypothesis, which goes by position.")
            self._on_bad_sample = 'error'
        self.indices: list[int] | None = None  # the inputs of the latest batch, where they are known
        self._loader, self._example, self._next = loader, example, 0
        self._faults: dict[int, str] = {}
        self._rows: list[dict[str, Any]] = []
        if os.path.exists(manifest := os.path.join(folder, 'manifest.json')):
            self._follow(manifest)
        self._is_checked, self._count = self._loader is not loader, len(self._rows)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        if not self._is_checked:
            yield from self._loader
            return
        for batch, indices, faults in self._loader:
            self._note(faults)
            if None in indices:  # a subclass's loader reads another manifest
                self.indices, self._count = None, 0
            else:
                self.indices = indices
            if indices:
                yield batch

    def filled(self, results: Any) -> Any:
        """The latest batch's results, with an empty one for each input that was left out before or among them."""
        if not self.indices:
            return results
        span = range(self._next, max(self._next, self.indices[-1] + 1))
        self._example, self._next = results, span.stop
        return self._with_gaps(results, self.indices, span)

    def rest(self) -> Iterator[Any]:
        """A last batch of empty results, if inputs at the end were left out."""
        if self._next < self._count:
            yield self._with_gaps(self._example, [], range(self._next, self._count))

    def _follow(self, manifest: str) -> None:
        loader = self._loader
        sampler: Any = getattr(loader, 'sampler', None)
        is_lhotse = type(sampler) is DynamicCutSampler and not sampler.shuffle and sampler.world_size == 1
        is_classic = type(sampler) is SequentialSampler and type(loader.batch_sampler) is BatchSampler
        if type(loader) is not DataLoader or not (is_lhotse or is_classic):
            return
        try:
            rows = [dict(json.loads(line)) for line in Path(manifest).read_bytes().splitlines() if line.strip()]
        except (TypeError, ValueError):  # a subclass has its own format
            return
        indices = None if is_lhotse else _rows_of_items(loader.dataset, len(rows))
        if is_classic and indices is None:
            return
        self._rows, self._loader = rows, copy.copy(loader)
        dataset = CheckedBatches(loader, [row.get('audio_filepath') for row in rows], indices, self._on_bad_sample)
        vars(self._loader).update(dataset=dataset, collate_fn=unchanged)
        if is_lhotse:  # which opens its manifest only when it is iterated, and gives each cut its row's fields
            numbered = (row | {INDEX_FIELD: index} for index, row in enumerate(rows) if self._opens(index))
            Path(manifest).write_text(''.join(json.dumps(row) + '\n' for row in numbered))

    def _opens(self, index: int) -> bool:
        """Lhotse's sampler reads each header, and can't go on after an error."""
        path = str(self._rows[index].get('audio_filepath'))
        if self._on_bad_sample == 'skip' and '://' not in path and not self._rows[index].get('_skipme'):
            try:
                Recording.from_file(os.path.expanduser(path))
            except Exception as error:
                self._note({index: cause_of(error)})
        return index not in self._faults

    def _note(self, faults: dict[int, str]) -> None:
        for index, cause in faults.items():
            self._faults[index] = f"Input {index}, {self._rows[index].get('audio_filepath')}, was not read: {cause}"
            logging.warning(self._faults[index])

    def _error(self, index: int) -> str:
        if self._rows[index].get('_skipme'):
            return f"Input {index} is marked _skipme"
        if index not in self._faults:
            self._note({index: "the loader filtered it out. Check its offset, duration and text."})
            if self._on_bad_sample == 'error':
                raise ValueError(self._faults[index])
        return self._faults[index]

    def _with_gaps(self, results: Any, indices: list[int], span: range) -> Any:
        if not (errors := {index: self._error(index) for index in sorted(set(span) - set(indices))}):
            return results
        if isinstance(results, dict):
            return {key: self._with_gaps(part, indices, span) for key, part in results.items()}
        if isinstance(results, tuple) and all(isinstance(part, list) for part in results):
            return tuple(self._with_gaps(part, indices, span) for part in results)
        if not (isinstance(results, list) and results and len(indices) in (0, len(results))):
            raise ValueError(f"{errors[min(errors)]}. Its place can't be kept: the model gives no result per input.")
        empty = [(index, empty_like(results[0], error)) for index, error in errors.items()]
        return [result for _, result in sorted([*zip(indices, results, strict=False), *empty], key=lambda p: p[0])]


def _rows_of_items(dataset: Any, rows: int) -> list[int] | None:
    if hasattr(dataset, '__getitems__'):
        return None
    if len(dataset) == rows:
        return list(range(rows))
    entries = getattr(getattr(dataset, 'manifest_processor', None), 'collection', None)
    return [entry.id for entry in entries] if entries is not None and len(dataset) == len(entries) < rows else None
