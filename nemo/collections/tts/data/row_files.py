# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Says which files a speech synthesis dataset reads for a row or a cut, for the bad-sample policy."""

import os
from pathlib import Path
from typing import Any

from nemo.collections.common.data.bad_samples.policy import will_skip
from nemo.collections.common.data.checked_entries import ChecksEntries
from nemo.collections.common.data.checked_rows import RowFiles
from nemo.collections.common.data.lhotse.checked_fields import CutParts, stretch_of

__all__ = ['ChecksListedFiles', 'ChecksSamples', 'ChecksSpeechCuts', 'size_of_listed']


_TARGET, _TARGET_CODES = 'audio_filepath', 'target_audio_codes_path'
_CONTEXT, _CONTEXT_CODES = 'context_audio_filepath', 'context_audio_codes_path'


def size_of_listed(path: str) -> int:
    """A file's bytes. A missing one has none if it can be skipped when it is read."""
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        if not will_skip():
            raise
        return 0


class ChecksListedFiles(ChecksEntries):
    """For the datasets that take a ``manifest_filepath``. A row's key is its file."""

    data: Any

    def _files_of(self, index: Any) -> RowFiles:
        row = self.data[index]
        mels = [row['mel_filepath']] if getattr(self, 'load_precomputed_mel', False) else []
        return RowFiles(row[_TARGET], [str(row[_TARGET])], arrays=mels, duration=row.get('duration'))


class ChecksSamples(ChecksEntries):
    """For the datasets that take a ``dataset_meta``."""

    data_samples: Any

    def _note_row(self, manifest: object, line: int, row: Any) -> None:
        if self.manifest_screen is not None:
            self.manifest_screen.places.note(_key(row), manifest, line)

    def _files_of(self, index: Any) -> RowFiles:
        sample = self.data_samples[index]
        row, takes_codes = sample.manifest_entry, getattr(self, 'load_cached_codes_if_available', None)
        codes = {key: row[key] for key in (_TARGET_CODES, _CONTEXT_CODES) if takes_codes and key in row}

        def audio(key: str, instead: str) -> list[str]:
            return [str(Path(sample.audio_dir or '', row[key]))] if row.get(key) and instead not in codes else []

        context = [] if takes_codes is None else audio(_CONTEXT, _CONTEXT_CODES)  # only MagpieTTS reads one
        own = audio(_TARGET, _TARGET_CODES)
        return RowFiles(_key(row), own, context, list(codes.values()), row.get('offset'), row.get('duration'))


class ChecksSpeechCuts:
    """For the Lhotse datasets of the codec and MagpieTTS."""

    def _parts_of(self, cut: Any) -> CutParts:
        parts, takes_codes = CutParts([], [], []), getattr(self, 'load_cached_codes_if_available', None)
        for role in ('target',) if takes_codes is None else ('target', 'context'):
            if takes_codes and cut.has_custom(f'{role}_codes'):
                parts.arrays.append(getattr(cut, f'{role}_codes'))
            elif cut.has_custom(f'{role}_audio'):
                parts.fields.append(stretch_of(getattr(cut, f'{role}_audio')))
        return parts


def _key(row: Any) -> object:
    return [row.get(key) for key in (_TARGET, 'offset', _TARGET_CODES, _CONTEXT, _CONTEXT_CODES)]
