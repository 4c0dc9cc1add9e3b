# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Lhotse reports a missing decoder program as it does a damaged file."""

import os

from nemo.collections.common.data.bad_samples.machine_faults import refuse_missing_program

_ONLY_FFMPEG_READS = ('.3gp', '.aac', '.amr', '.avi', '.m4a', '.m4b', '.mka', '.mkv', '.mov', '.mp4', '.webm', '.wma')


def refuse_missing_decoder(kind: str, source: object) -> None:
    """For an ``AudioSource``'s type and source, after a read of it has failed.

    Raises:
        MachineFault: If it needs a program that isn't there.
    """
    if kind == 'command':
        refuse_missing_program(str(source), str(source))
    elif kind == 'file' and str(source).lower().endswith(_ONLY_FFMPEG_READS) and os.path.isfile(str(source)):
        refuse_missing_program('ffmpeg', str(source))
