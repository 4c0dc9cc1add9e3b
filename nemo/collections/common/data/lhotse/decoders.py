# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Lhotse reports a missing decoder program as it does a damaged file."""

import importlib.util
import re
from contextlib import suppress

from nemo.collections.common.data.bad_samples.checks import refuse_missing_program

__all__ = ['refuse_missing_decoder']


# How MP4, Matroska, AAC, AMR, AVI and ASF files start. libsndfile reads none of them.
_NEEDS_FFMPEG = re.compile(rb'....ftyp|\x1aE\xdf\xa3|\xff[\xf1\xf9]|#!AMR|RIFF....AVI |0&\xb2u', re.DOTALL)


def refuse_missing_decoder(kind: str, source: object) -> None:
    """For an ``AudioSource``'s type and source, after a read of it has failed.

    Raises:
        MachineFault: If it needs a program that isn't there.
    """
    if kind == 'command':
        refuse_missing_program(str(source), str(source))
    elif kind == 'file' and not importlib.util.find_spec('torchcodec'):  # which uses ffmpeg's libraries instead
        with suppress(OSError, ValueError), open(str(source), 'rb') as file:
            if _NEEDS_FFMPEG.match(file.read(12)):
                refuse_missing_program('ffmpeg', str(source))
