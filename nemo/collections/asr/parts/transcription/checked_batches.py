# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Loads a batch for inference, and says which inputs it holds and which could not be read."""

import copy
from typing import Any, NamedTuple

from lhotse import CutSet
from lhotse.audio.utils import AudioLoadingError, DurationMismatchError, NonPositiveEnergyError
from soundfile import SoundFileError
from torch.utils.data import get_worker_info

__all__ = ['INDEX_FIELD', 'CheckedBatches', 'Loaded', 'cause_of', 'unchanged']


INDEX_FIELD = 'input_index'
_DROPPED_BY_LHOTSE = AudioLoadingError, DurationMismatchError, NonPositiveEnergyError, ConnectionResetError


class Loaded(NamedTuple):
    """A batch, the input behind each of its rows, and the cause for each input that was left out."""

    batch: Any
    indices: list[int | None]
    faults: dict[int, str]


class _StandIn:
    _wrapped: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith('_'):
            raise AttributeError(name)
        return getattr(self._wrapped, name)


class CheckedBatches(_StandIn):
    """Stands in for a loader's dataset and ``collate_fn``. Inputs are read one by one only if a batch fails."""

    def __init__(self, loader: Any, paths: list[Any], indices: list[int] | None, on_bad_sample: str | None) -> None:
        """``indices`` has the input of each item. It is None for a Lhotse dataset, whose cuts carry theirs."""
        self._wrapped, self._collate = loader.dataset, loader.collate_fn
        self._paths, self._indices, self._on_bad_sample = paths, indices, on_bad_sample
        if indices is None and hasattr(self._wrapped, 'load_audio'):
            self._wrapped = copy.copy(self._wrapped)
            self._wrapped.load_audio = _EveryCut(self._wrapped.load_audio)

    def __len__(self) -> int:
        return len(self._wrapped)

    def __getitem__(self, keys: Any) -> Loaded:
        try:
            return self._loaded(keys, {})
        except Exception:
            if not (errors := self._errors(keys)):
                raise
        good = [key for position, key in enumerate(keys) if position not in errors]
        faults = {}
        for position, key in enumerate(keys):
            if (error := errors.get(position)) is not None:
                # With no choice made, what Lhotse drops from a batch is skipped, and all else is an error.
                is_dropped = bool(good) and self._indices is None and isinstance(error, _DROPPED_BY_LHOTSE)
                if self._on_bad_sample == 'error' or not (self._on_bad_sample or is_dropped):
                    raise _named(error, self._paths[self._index(key)])
                faults[self._index(key)] = cause_of(error)
        if not good:
            return Loaded(None, [], faults)
        return self._loaded(CutSet.from_cuts(good) if self._indices is None else good, faults)

    __getitems__ = __getitem__  # which a loader with a batch size calls

    def _loaded(self, keys: Any, faults: dict[int, str]) -> Loaded:
        indices = [self._index(key) for key in keys]
        items = self._wrapped[keys] if self._indices is None else [self._wrapped[key] for key in keys]
        return Loaded(self._collate(items), indices, faults)

    def _errors(self, keys: Any) -> dict[int, Exception]:
        errors = {}
        for position, key in enumerate(keys):
            try:
                key.load_audio() if self._indices is None else self._wrapped[key]
            except (ImportError, MemoryError):  # no input is to blame
                raise
            except Exception as error:
                if self._index(key) is not None:
                    errors[position] = error
        return errors

    def _index(self, key: Any) -> Any:
        return getattr(key, INDEX_FIELD, None) if self._indices is None else self._indices[key]


def unchanged(loaded: Any) -> Any:
    """The ``collate_fn`` to go with ``CheckedBatches``."""
    return loaded


def cause_of(error: Exception) -> str:
    """An error on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _named(error: Exception, path: object) -> Exception:
    """Keeps the error's type, which callers may catch, wherever its message can be changed."""
    note = f"{path} can't be read. With on_bad_sample='skip' it gets an empty result. {error}"
    arguments, error.args = error.args, (note,)
    is_garbled = get_worker_info() is not None and isinstance(error, SoundFileError)  # on its way from a worker
    if str(path) in str(error) and not is_garbled:
        return error
    error.args = arguments
    named = RuntimeError(note)
    named.__cause__ = error
    return named


class _EveryCut(_StandIn):
    """Raises where a fault-tolerant ``AudioSamples`` would return fewer cuts than it was given."""

    def __init__(self, load: Any) -> None:
        self._wrapped = load

    def __call__(self, cuts: Any, *args: Any, **kwargs: Any) -> Any:
        if not all(hasattr(cut, INDEX_FIELD) for cut in cuts):
            return self._wrapped(cuts, *args, **kwargs)
        for _ in range(2):  # a connection that was reset may work again
            loaded = self._wrapped(cuts, *args, **kwargs)
            if not (isinstance(loaded, tuple) and isinstance(loaded[-1], CutSet)) or len(loaded[-1]) == len(cuts):
                return loaded
        raise AudioLoadingError(f"Some of these could be read only at times: {[cut.id for cut in cuts]}")
