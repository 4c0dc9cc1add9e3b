# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds a dataset's manifest entries and their audio, which each collection keeps in its own way."""

from collections.abc import Mapping
from typing import Any

from lightning.fabric.utilities.data import sized_len

__all__ = ['audio_of', 'entries_of']


def entries_of(dataset: object) -> Any:
    """The entries that the dataset itself holds. Empty for a kind of dataset that isn't known."""
    is_synthesis = any(cls.__module__.startswith('nemo.collections.tts.data.') for cls in type(dataset).__mro__)
    holder = getattr(dataset, 'manifest_processor', dataset)
    found = (getattr(holder, name, None) for name in (('data_samples', 'data') if is_synthesis else ('collection',)))
    return next((entries for entries in found if sized_len(entries)), ())


def audio_of(entry: Any) -> tuple[Any, Any]:
    """An entry's first audio file, or '' if it has none, and its offset."""
    row = getattr(entry, 'manifest_entry', entry)
    if isinstance(row, Mapping):
        return row.get('audio_filepath') or row.get('target_audio_codes_path', ''), row.get('offset')
    signals = getattr(row, 'audio_files', None)
    first = next(iter(signals.values()), '') if isinstance(signals, Mapping) else ''
    return getattr(row, 'audio_file', first), getattr(row, 'offset', None)
