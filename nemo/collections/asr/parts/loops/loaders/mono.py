# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Has a loader refuse audio with several channels, once it is known to feed a model that can't take any."""

from collections.abc import Callable
from typing import Any, TypeVar

from lightning.pytorch.trainer.connectors.data_connector import _DataConnector
from lightning.pytorch.trainer.states import RunningStage
from torch.utils.data import DataLoader
from typing_extensions import override

from nemo.collections.asr.parts.preprocessing.multichannel import TooManyChannelsError, refuse_multichannel

__all__ = ['Loader', 'RequireMono', 'require_mono']


Loader = TypeVar('Loader')


def require_mono(loader: Loader, model: Any) -> Loader:
    """Has the loader name a multi-channel file. A model or a preprocessor of the user's still gets the channels."""
    if not (isinstance(loader, DataLoader) and _is_nemos(model) and _is_nemos(getattr(model, 'preprocessor', None))):
        return loader
    dataset: Any = getattr(loader.dataset, 'dataset', loader.dataset)  # inside Lhotse's iterable wrapper
    if hasattr(dataset, 'load_audio'):
        if _is_nemos(dataset) and not isinstance(dataset.load_audio, _MonoAudio):
            dataset.load_audio = _MonoAudio(dataset.load_audio)
    elif _is_nemos(getattr(loader.collate_fn, '__self__', None)):
        loader.collate_fn = _MonoCollate(loader.collate_fn)
    return loader


class RequireMono(_DataConnector):
    """Applies ``require_mono`` to every loader of a Trainer."""

    @override
    def _prepare_dataloader(self, dataloader: object, shuffle: bool, mode: RunningStage) -> object:
        return super()._prepare_dataloader(require_mono(dataloader, self.trainer.lightning_module), shuffle, mode)


def _is_nemos(instance: object) -> bool:
    return type(instance).__module__.startswith('nemo.')


class _MonoCollate:
    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self._collate = collate

    def __call__(self, items: Any) -> Any:
        refuse_multichannel(items)
        return self._collate(items)


class _MonoAudio:
    """Lhotse averages the channels in a batch that has any mono cut, and keeps them otherwise."""

    def __init__(self, load: Callable[..., Any]) -> None:
        self._load = load

    def __call__(self, cuts: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = self._load(cuts, *args, **kwargs)
        if loaded[0].ndim > 2:
            cut = next(iter(cuts))
            source = cut.recording.sources[0].source if getattr(cut, 'recording', None) else None
            raise TooManyChannelsError.of(source if isinstance(source, str) else cut.id, loaded[0].shape[1])
        return loaded
