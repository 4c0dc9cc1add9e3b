# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Names the file when audio with several channels can't be used. Further on, only a tensor's shape is known."""

from collections.abc import Iterable
from typing import Any

import torch

from nemo.core.classes.common import is_typecheck_enabled

__all__ = ['TooManyChannelsError', 'refuse_multichannel', 'refuse_undeclared', 'refuse_unstackable', 'with_source']


class TooManyChannelsError(ValueError):
    """A recording has several channels where one is needed."""

    @classmethod
    def of(cls, source: object, channels: int) -> 'TooManyChannelsError':
        """The error for one file."""
        return cls(
            f"{source} gives {channels} channels, and one is needed. Set channel_selector to 'average' or to a "
            "channel's index, in the data set's config or as an argument of transcribe()."
        )


def with_source(samples: torch.Tensor, source: object) -> torch.Tensor:
    """Lets audio of shape [time, channels] say which file, or named stream, it is from."""
    if samples.ndim > 1:
        vars(samples)['multichannel_source'] = getattr(source, 'tar_member', source)
    return samples


def refuse_multichannel(items: Any) -> None:
    """Raises for the first such audio, at any depth of lists and tuples."""
    if isinstance(items, list | tuple):
        for item in items:
            refuse_multichannel(item[0] if type(item) is tuple and item else item)  # a sample starts with its audio
    elif (source := getattr(items, '__dict__', {}).get('multichannel_source')) is not None:
        raise TooManyChannelsError.of(source, items.shape[1])


def refuse_undeclared(items: Any, dataset: Any) -> None:
    """The type check after ``collate_fn`` refuses channels that the data set's output types don't list."""
    audio = (dataset.output_types or {}).get('audio_signal')
    if is_typecheck_enabled() and audio is not None and len(audio.axes or ()) == 2:
        refuse_multichannel(items)


def refuse_unstackable(signals: Iterable[Any]) -> None:
    """Audio with several channels isn't padded, so it makes a batch only if all shapes are the same."""
    signals = [signal for signal in signals if isinstance(signal, torch.Tensor)]
    if len({signal.shape for signal in signals}) > 1:
        refuse_multichannel(signals)
