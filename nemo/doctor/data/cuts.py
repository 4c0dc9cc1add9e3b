# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Puts the cuts of Lhotse's own manifests, and of Shar, through the checks that training gives them."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from lhotse.cut import Cut
from lhotse.cut.set import deserialize_cut
from lhotse.shar import LazySharIterator

from nemo.collections.common.data.bad_samples.counts import DECODED, LISTED
from nemo.collections.common.data.lhotse.checked_audio import audio_fault
from nemo.collections.common.data.lhotse.checked_cuts import sample_of_cut
from nemo.collections.common.data.lhotse.cutset import resolve_relative_paths
from nemo.doctor.data.checker import Checker, Settings, raw_row
from nemo.doctor.data.results import STOPS, Fault, Place, Results, sample_at

__all__ = ['CutChecker']


_TAIL_SECONDS = 0.01


class CutChecker(Checker):
    """For one piece of work."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, tarred=False)

    def check_rows(self, manifest: str, rows: Iterable[tuple[Place, str]]) -> Results:
        """Of a manifest of cuts."""
        for place, text in rows:
            self.results.rows['all'] += 1
            try:
                cut = resolve_relative_paths(deserialize_cut(raw_row(place.line, text, manifest)), manifest)
                self._check_cut(manifest, place, cut)
            except Exception as error:
                self._stops(manifest, place, '', error)
        return self.results

    def check_shar(self, files: dict[str, str]) -> Results:
        """Of one shard, whose files are read side by side."""
        number = 0
        try:
            for number, cut in enumerate(LazySharIterator({field: [path] for field, path in files.items()}), 1):
                self.results.rows['all'] += 1
                self._check_cut(files['cuts'], Place(number, number), cut)
        except Exception as error:
            cause = f"this shard can't be read to the end, but only for {number} cuts: {type(error).__name__}: {error}"
            self.results.faults.append(Fault(files['cuts'], None, None, STOPS, cause))
        return self.results

    def _check_cut(self, manifest: str, place: Place, cut: Cut) -> None:
        guard, known = self.manifest_screen.sample_guard, len(self.results.faults)
        if (cut.custom or {}).get('_skipme') or not self._least <= cut.duration <= self._most:
            self.results.rows['filtered'] += 1
            return
        sample = sample_at(manifest, place, sample_of_cut(cut).audio_filepath)
        if (too := guard.length_fault(cut.duration)) and guard.rejects(sample, too[0], LISTED, too[1]):
            return
        if fault := audio_fault(cut if self._settings.decode else _tail(cut), guard.retries):
            guard.rejects(
                sample_at(manifest, place, sample_of_cut(fault[0]).audio_filepath), fault[1], DECODED, error=fault[2]
            )
            return
        guard.accepts(DECODED)
        text = ' '.join(one.text or '' for one in cut.supervisions).strip()
        tokens = (self._settings.tokenizer(text) if self._settings.tokenizer and text else None) or []
        if cause := guard.alignment_fault(tokens, cut.duration):
            guard.suspects(sample, cause, DECODED)
        if self._settings.channel_selector is None:
            self._note_channels(sample, cut.num_channels)
        if len(self.results.faults) == known:
            self._count(sample, cut.duration, tokens)


def _tail(cut: Any) -> Any:
    """Its last samples show a file that is missing, short or of an unknown format."""
    with suppress(AssertionError):  # a cut that is shorter, or that Lhotse can't divide
        return cut.truncate(offset=cut.duration - _TAIL_SECONDS, duration=_TAIL_SECONDS)
    return cut
