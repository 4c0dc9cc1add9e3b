# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Recognises faults in audio and text, and puts them into words."""

import math
import os
from typing import Any

import soundfile
import torch

# A frame's power is at most its window's length times this, and stays within float32.
_MOST_ENERGY = 1e30
NOT_FINITE = "samples are not finite, or large enough to overflow the features"


def is_finite(samples: torch.Tensor) -> bool:
    """One product shows NaN, infinity and overflow, several times faster than testing for each."""
    flat = samples.reshape(-1)
    return bool(torch.dot(flat, flat) < _MOST_ENERGY)


def text_fault(text: Any) -> str | None:
    """What is wrong with a transcript, if anything. A list holds spans in several languages."""
    if not (isinstance(text, str) or (isinstance(text, list) and all(isinstance(span, dict) for span in text))):
        return f"the transcript is not text: {text!r:.50}"
    if isinstance(text, str) and not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return "the transcript is not text: it has half of a surrogate pair"
    return None


def shortfall(seconds: float, listed: float) -> str:
    """For audio that ends early."""
    return f"shorter than its manifest says: {seconds:.2f} s of {listed:.2f} s"


def past_the_end(offset: float, seconds: float) -> str:
    """For a segment that starts too late."""
    return f"the offset is past the end: {offset} s of {seconds:.2f} s"


def header_seconds(source: Any, offset: float | None) -> float:
    """The time from the offset to the end, by the header alone. Reading that long gets every sample."""
    with soundfile.SoundFile(_rewound(source)) as file:
        rate = file.samplerate
        frames = file.frames - (int(offset * rate) if offset and offset > 0 else 0)
    _rewound(source)
    if frames < 0:
        raise ValueError("the offset is past the end")
    seconds: float = frames / rate
    return seconds if int(seconds * rate) == frames else math.nextafter(seconds, math.inf)


def read_fault(error: Exception, source: Any = None, offset: float | None = None) -> str:
    """Says why a read failed. The decoders' own messages call nearly everything a system or internal error."""
    if isinstance(source, str) and '://' not in source:
        if not os.path.exists(source):
            return "the file is missing"
        if not os.path.getsize(source):
            return "the file is empty"
    if offset and source is not None:
        try:
            if (seconds := header_seconds(source, 0)) <= offset:
                return past_the_end(offset, seconds)
        except soundfile.SoundFileError:
            pass
    words = ' '.join(str(getattr(error, 'error_string', error)).split())[:300].rstrip('.')
    return f"it can't be decoded ({type(error).__name__}: {words if words.isprintable() else repr(words)})"


def _rewound(source: Any) -> Any:
    if hasattr(source, 'seek'):
        source.seek(0)
    return source[0] if isinstance(source, list) else source  # one file for each channel
