# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Says which files a speech synthesis dataset reads for a row or a cut, for the bad-sample policy."""

import inspect
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from lhotse.cut import Cut

from nemo.collections.common.data.bad_samples.policy import will_skip
from nemo.collections.common.data.checked_entries import ChecksEntries
from nemo.collections.common.data.checked_rows import RowFiles
from nemo.collections.common.data.lhotse.checked_fields import CutParts, stretch_of
from nemo.collections.tts.parts.preprocessing.features import _get_feature_filepath

__all__ = ['ChecksListedFiles', 'ChecksSamples', 'ChecksSpeechCuts', 'size_of_listed', 'with_on_row']


Result = TypeVar('Result')
_TARGET, _TARGET_CODES = 'audio_filepath', 'target_audio_codes_path'
_CONTEXT, _CONTEXT_CODES = 'context_audio_filepath', 'context_audio_codes_path'
_CACHES = 'log_mel', 'pitch', 'voiced_mask', 'p_voiced', 'energy'
_FEATURE_NAMES = 'feature_name', 'pitch_name', 'voiced_mask_name', 'voiced_prob_name'


def size_of_listed(path: str) -> int:
    """A file's bytes. A missing one has none if it can be skipped when it is read."""
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        if not will_skip():
            raise
        return 0


def with_on_row(read: Callable[..., Result], on_row: Callable[..., None] | None) -> Callable[..., Result]:
    """Gives a manifest reader its ``on_row``. One that a script has put in its place may take none."""
    takes_it = 'on_row' in inspect.signature(read, follow_wrapped=False).parameters
    return partial(read, on_row=on_row) if takes_it else read


class ChecksListedFiles(ChecksEntries):
    """For the datasets that take a ``manifest_filepath``. A row's key is its file."""

    data: Any

    def _files_of(self, index: int) -> RowFiles:
        row = self.data[index]
        mels = [row['mel_filepath']] if getattr(self, 'load_precomputed_mel', False) else []
        files = RowFiles(row[_TARGET], [str(row[_TARGET])], arrays=mels, duration=row.get('duration'))
        return files._replace(features=partial(self._cached_features, row))

    def _cached_features(self, row: dict[str, Any]) -> list[str]:
        """Those that exist, as the dataset computes the others."""
        folders = [Path(folder) for name in _CACHES if (folder := getattr(self, f'{name}_folder', None))]
        if not folders:
            return []
        stem = str(Path(row[_TARGET]).relative_to(vars(self)['base_data_dir']).with_suffix('')).replace('/', '_')
        files = row.get('mel_filepath'), *(folder / f'{stem}.pt' for folder in folders)
        return [str(file) for file in files if file and os.path.exists(file)]


class ChecksSamples(ChecksEntries):
    """For the datasets that take a ``dataset_meta``."""

    data_samples: Any

    def _note_row(self, manifest: object, line: int, row: Any) -> None:
        if self.manifest_screen is not None:
            self.manifest_screen.places.note(_key(row), manifest, line)

    def _files_of(self, index: int) -> RowFiles:
        sample = self.data_samples[index]
        row, takes_codes = sample.manifest_entry, getattr(self, 'load_cached_codes_if_available', None)
        codes = {key: row[key] for key in (_TARGET_CODES, _CONTEXT_CODES) if takes_codes and key in row}

        def audio(key: str, instead: str) -> list[str]:
            return [str(Path(sample.audio_dir or '', row[key]))] if row.get(key) and instead not in codes else []

        context = [] if takes_codes is None else audio(_CONTEXT, _CONTEXT_CODES)  # only MagpieTTS reads one
        own = audio(_TARGET, _TARGET_CODES)
        files = RowFiles(_key(row), own, context, list(codes.values()), row.get('offset'), row.get('duration'))
        return files._replace(features=partial(self._stored_features, sample))

    def _stored_features(self, sample: Any) -> list[str]:
        names = [getattr(one, key, None) for one in getattr(self, 'featurizers', ()) for key in _FEATURE_NAMES]
        place = sample.manifest_entry, sample.audio_dir, getattr(sample, 'feature_dir', None)
        return [str(_get_feature_filepath(*place, name)) for name in names if name]


class ChecksSpeechCuts:
    """For the Lhotse datasets of the codec and MagpieTTS."""

    _reads_only_fields = True  # so the cut itself may have any length

    def _parts_of(self, cut: Cut) -> CutParts:
        padded: list[Cut] = []
        parts, takes_codes = CutParts([], [], [], padded), getattr(self, 'load_cached_codes_if_available', None)
        for role in ('target',) if takes_codes is None else ('target', 'context'):
            if takes_codes and cut.has_custom(f'{role}_codes'):
                parts.arrays.append(getattr(cut, f'{role}_codes'))
            elif cut.has_custom(f'{role}_audio'):
                parts.fields.append(stretch_of(getattr(cut, f'{role}_audio')))
                if role == 'target' and takes_codes is not None:  # the codec takes a segment, and so does a context
                    padded.append(parts.fields[-1])
        return parts


def _key(row: Any) -> object:
    return [row.get(key) for key in (_TARGET, 'offset', _TARGET_CODES, _CONTEXT, _CONTEXT_CODES)]
