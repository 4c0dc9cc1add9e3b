# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Expands patterns of shards, and reads a shard's number from its name."""

import os
import re
from typing import Any

from nemo.collections.asr.data.audio_to_text import expand_sharded_filepaths

__all__ = ['expanded', 'number_in']


def expanded(patterns: Any) -> list[str]:
    """The paths that training takes a pattern, or a list of paths, to mean."""
    paths = expand_sharded_filepaths(patterns if isinstance(patterns, str) else list(patterns), 'replicate', 1, 0)
    return [str(path) for path in paths]


def number_in(path: str) -> str | None:
    """The last number in the file's name, as a row's shard_id gives it."""
    numbers = re.findall(r'\d+', re.sub(r'\.(tar|json).*$', '', os.path.basename(path)))
    return str(int(numbers[-1])) if numbers else None
