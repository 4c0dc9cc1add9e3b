# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Says which files an enhancement dataset reads for a row or a cut, for the bad-sample policy."""

from typing import Any

import torch
from lhotse import Recording
from lhotse.cut import Cut, MixedCut

from nemo.collections.common.data.checked_entries import ChecksEntries
from nemo.collections.common.data.checked_rows import RowFiles
from nemo.collections.common.data.lhotse.checked_fields import CutParts, stretch_of
from nemo.collections.common.manifest.places import audio_key
from nemo.collections.common.parts.utils import flatten

__all__ = ['ChecksSignalCuts', 'ChecksSignalRows']


class ChecksSignalRows(ChecksEntries):
    """For ``BaseAudioDataset``."""

    collection: Any
    audio_processor: Any
    _first_usable = 0
    _counts_good = True

    def _typical_item(self) -> dict[str, torch.Tensor]:
        """The first usable item. It is read again for each batch's type check, which counts as no good sample."""
        self._counts_good = False
        try:
            while (item := self[self._first_usable]) is None:  # type: ignore[index]
                self._first_usable += 1
        finally:
            self._counts_good = True
        return item  # type: ignore[no-any-return]

    def _files_of(self, index: int) -> RowFiles:
        entry = self.collection[index]
        setups = (getattr(self.audio_processor, f'{kind}_setup', None) for kind in ('sync', 'async', 'embedding'))
        own, others, arrays = (_files(entry, setup) for setup in setups)
        key = audio_key(entry.audio_files, entry.offset)
        return RowFiles(key, own, others, arrays, entry.offset, entry.duration, allows_infinity=True)


def _files(entry: Any, setup: object) -> list[str]:
    files = flatten([entry.audio_files.get(signal) for signal in getattr(setup, 'signals', ())])
    return [file for file in files if file]


class ChecksSignalCuts:
    """For ``LhotseAudioToTargetDataset``."""

    TARGET_KEY: str
    REFERENCE_KEY: str
    EMBEDDING_KEY: str

    def _parts_of(self, cut: Cut) -> CutParts:
        speech = cut
        while isinstance(speech, MixedCut):
            speech = speech.first_non_padding_cut
        custom = speech.custom or {}
        fields = [
            stretch_of(custom[key], None if custom.get(f'{key}_unaligned') else speech)
            for key in (self.TARGET_KEY, self.REFERENCE_KEY)
            if isinstance(custom.get(key), Recording)
        ]
        embedding = custom.get(self.EMBEDDING_KEY)
        return CutParts(fields, [embedding] if hasattr(embedding, 'load') else [], [cut], [cut, *fields])
