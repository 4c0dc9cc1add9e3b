# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Lhotse's repeater ends for good after one pass that gives nothing. In a mix, the source would leave unannounced."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from nemo.collections.common.data.bad_samples.checks import note_folder_of
from nemo.collections.common.data.bad_samples.counts import BadSampleError
from nemo.collections.common.data.bad_samples.policy import SampleGuard
from nemo.collections.common.data.lhotse.sampler_graph import stages
from nemo.utils import logging, logging_mode

__all__ = ['CheckedPasses']


class CheckedPasses:
    """Goes between a repeater and its source."""

    def __init__(self, source: Iterable[Any], guard: SampleGuard) -> None:
        self.source, self._guard, self._has_given = source, guard, False

    def __len__(self) -> int:
        return len(self.source)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        guard = self._guard
        for may_wait in (True, False):
            earlier, is_empty = guard.last_skipped, True
            for cut in self.source:
                self._has_given, is_empty = True, False
                yield cut
            if not (is_empty and guard.is_active and guard.purpose and guard.purpose.split == 'train'):
                return
            skipped = guard.last_skipped if guard.last_skipped is not earlier else None
            if not (may_wait and skipped and self._waited_for_folder_of(skipped.sample.audio_filepath)):
                break
        paths = (getattr(stage, 'path', None) for stage in stages(self.source))
        name = next((str(path) for path in paths if isinstance(path, str | os.PathLike)), type(self.source).__name__)
        source = f"The source {name!r}"
        example = f" The last that was skipped is {skipped}." if skipped else ""
        if self._has_given and skipped:
            raise BadSampleError(f"{source} no longer has a usable utterance.{example} Mend or remove the source.")
        logging.warning(
            f"{source} gives no utterance, so training goes on without it.{example}", mode=logging_mode.ONCE
        )

    def _waited_for_folder_of(self, path: str) -> bool:
        """With a whole source in it, a folder that is missing is no slip in one row."""
        if not os.path.isabs(path) or os.path.isdir(folder := os.path.dirname(path)):
            return False
        note_folder_of(path)
        self._guard.retries.read(lambda: os.stat(folder), path)
        return True
