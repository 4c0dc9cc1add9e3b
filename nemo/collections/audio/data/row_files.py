# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Says which files an enhancement dataset reads for a row or a cut, for the bad-sample policy."""

from typing import Any

from lhotse import Recording
from lhotse.cut import MixedCut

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

    def _typical_item(self: Any) -> Any:
        """The first usable item. It is read again for each batch's type check, which counts as no good sample."""
        self._counts_good = False
        try:
            while (item := self[self._first_usable]) is None:
                self._first_usable += 1
        finally:
            self._counts_good = True
        return item

    def _files_of(self, index: Any) -> RowFiles:
        entry = self.collection[index]
        own, others, arrays = (self._files(entry, f'{kind}_setup') for kind in ('sync', 'async', 'embedding'))
        return RowFiles(audio_key(entry.audio_files, entry.offset), own, others, arrays, entry.offset, entry.duration)

    def _files(self, entry: Any, setup: str) -> list[str]:
        signals = getattr(getattr(self.audio_processor, setup, None), 'signals', ())
        return [file for file in flatten([entry.audio_files.get(signal) for signal in signals]) if file]


class ChecksSignalCuts:
    """For ``LhotseAudioToTargetDataset``."""

    TARGET_KEY: str
    REFERENCE_KEY: str
    EMBEDDING_KEY: str

    def _parts_of(self, cut: Any) -> CutParts:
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
        return CutParts(fields, [embedding] if hasattr(embedding, 'load') else [], [cut])
