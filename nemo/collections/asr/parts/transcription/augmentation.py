# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Applies the ``augmentor`` of ``transcribe()`` in a Lhotse loader, which has no such option."""

import copy
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from nemo.collections.asr.parts.preprocessing.perturb import process_augmentations
from nemo.collections.asr.parts.preprocessing.segment import AudioSegment

__all__ = ['with_augmentor']


def with_augmentor(loader: Any, augmentor: Any) -> Any:
    """A loader whose dataset augments what its ``load_audio`` reads. A classic dataset has its own augmentor."""
    if not augmentor or not hasattr(getattr(loader, 'dataset', None), 'load_audio'):
        return loader
    loader, dataset = copy.copy(loader), copy.copy(loader.dataset)
    dataset.load_audio = _AugmentedAudio(dataset.load_audio, process_augmentations(augmentor))
    vars(loader)['dataset'] = dataset
    return loader


class _AugmentedAudio:
    def __init__(self, load: Any, augmentor: Any) -> None:
        self._load, self._augmentor = load, augmentor

    def __call__(self, cuts: Any, *args: Any, **kwargs: Any) -> Any:
        audio, lengths, *rest = self._load(cuts, *args, **kwargs)
        signals, sample_rate = [], next(iter(cuts)).sampling_rate
        for padded, length in zip(audio, lengths, strict=True):
            segment = AudioSegment(padded[..., :length].numpy().T, sample_rate)
            self._augmentor.perturb(segment)
            signals.append(torch.tensor(segment.samples, dtype=audio.dtype))
        lengths = lengths.new_tensor([len(signal) for signal in signals])
        return pad_sequence(signals, batch_first=True).movedim(1, -1), lengths, *rest
