# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Loads one utterance of a plain or tarred data set, and collates those that were usable."""

from collections.abc import Iterable
from typing import Any

import torch

from nemo.collections.asr.data.manifest_screen import ManifestScreen
from nemo.collections.asr.data.skipped_items import skip_outside_overrides
from nemo.collections.asr.parts.preprocessing.decoding_watch import DecodingWatch, NotFiniteError
from nemo.collections.common.data.bad_samples import faults
from nemo.collections.common.data.bad_samples.findings import DECODED, BadSampleError
from nemo.collections.common.data.bad_samples.guard import HOUR, check_padding
from nemo.collections.common.data.bad_samples.machine_faults import found_at, note_folder_if_present, place_of
from nemo.collections.common.data.lhotse.row_audio import ROUNDING_SECONDS


def guarded_audio(dataset: Any, entry: Any, source: Any, **options: Any) -> Any:
    """What the data set's featurizer makes of the source, or None if the utterance is left out."""
    screen, featurizer = dataset.manifest_screen, dataset.featurizer
    if screen is None:
        return featurizer.process(source, **options)
    if not (entry.duration and entry.duration <= HOUR) and not _may_decode(screen, entry, source):
        return None
    if not screen.sample_guard.is_active:
        return featurizer.process(source, **options)

    watch = DecodingWatch(len(source) if isinstance(source, list) else 1)
    try:
        with watch:
            audio = featurizer.process(source, **options)
    except Exception as error:
        audio = error
    if isinstance(audio, Exception):
        return _after_an_error(dataset, entry, source, options, audio, watch)
    note_folder_if_present(source)
    return _checked(dataset, entry, audio, watch)


class CollatesUsable:
    """A skipped utterance is None, and so is a batch of nothing else."""

    manifest_screen: ManifestScreen | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        skip_outside_overrides(cls)

    def collate_fn(self, batch: Any) -> Any:
        """Leaves out the skipped ones. A bucket's batch is a list inside a list."""
        usable = [item for item in batch if item is not None and not (isinstance(item, list) and not item)]
        return super().collate_fn(usable) if usable else None  # type: ignore[misc]

    vars(collate_fn)['drops_skipped'] = True


def refuse_oversized(signals: Iterable[Any]) -> None:
    """Raises before a batch is padded past its data set's ``max_batch_mib``."""
    signals = [signal for signal in signals if isinstance(signal, torch.Tensor)]
    origin = getattr(longest := max(signals, key=torch.numel, default=None), 'origin', None)
    if origin is not None and longest is not None:
        limit, audio_file = origin
        check_padding(len(signals), longest.numel(), limit, lambda: repr(audio_file))


def _may_decode(screen: ManifestScreen, entry: Any, source: Any) -> bool:
    seconds = entry.duration or None
    if (seconds is not None and seconds <= HOUR) or not screen.has_limits:
        return True
    if seconds is None:
        try:
            seconds = faults.header_seconds(source, entry.offset)
        except Exception:
            return True  # the featurizer then meets the fault, unless it has its own way to read
    return screen.admits(seconds, entry.id, entry.audio_file, DECODED)


def _after_an_error(
    dataset: Any, entry: Any, source: Any, options: dict[str, Any], failure: Exception, watch: DecodingWatch
) -> Any:
    """Reads again if the fault may be the machine's, and otherwise finds what to blame."""
    screen, place = dataset.manifest_screen, source
    if isinstance(source, str):
        place = place_of(source, screen.sample(entry.id, source).manifest)

    def decode() -> Any:
        nonlocal watch
        found = found_at(place, source)
        if not _may_decode(screen, entry, found):  # whose header may not have been there before
            return None
        if hasattr(found, 'seek'):
            found.seek(0)
        with DecodingWatch(len(source) if isinstance(source, list) else 1) as watch:
            return dataset.featurizer.process(found, **options)

    try:
        if isinstance(failure, NotFiniteError) or not watch.files_to_come:
            raise failure  # and no retry, in which an augmentor's next draw could hide it
        audio = screen.sample_guard.retries.after(failure, decode, place[0] if isinstance(place, list) else place)
    except BadSampleError:
        raise
    except NotFiniteError:
        return _reject(screen, entry, faults.NOT_FINITE)
    except Exception as error:
        if watch.seconds is not None and (fault := screen.sample_guard.length_fault(watch.seconds)):
            return _reject(screen, entry, fault[0], error)
        if not watch.files_to_come:
            raise  # the file was read, so an augmentor or a setting is at fault
        return _reject(screen, entry, faults.read_fault(error, source, entry.offset), error)
    return None if audio is None else _checked(dataset, entry, audio, watch)


def _checked(dataset: Any, entry: Any, audio: Any, watch: DecodingWatch) -> Any:
    screen, featurizer, decoded = dataset.manifest_screen, dataset.featurizer, watch.seconds
    if getattr(getattr(featurizer, 'augmentor', None), '_pipeline', None) and not faults.is_finite(audio):
        return _reject(screen, entry, f"after augmentation, {faults.NOT_FINITE}")
    if decoded is None:  # by a featurizer of the user's
        return audio
    guard = screen.sample_guard
    seconds = audio.shape[0] / featurizer.sample_rate if featurizer.sample_rate else decoded
    if seconds < guard.shortest and (fault := guard.length_fault(seconds)):
        if guard.rejects(screen.sample(entry.id, entry.audio_file), fault[0], DECODED, fault[1]):
            return None
    elif entry.duration is not None and decoded + ROUNDING_SECONDS < entry.duration:
        guard.suspects(screen.sample(entry.id, entry.audio_file), faults.shortfall(decoded, entry.duration), DECODED)
    elif cause := guard.alignment_fault(entry.text_tokens, seconds):
        guard.suspects(screen.sample(entry.id, entry.audio_file), cause, DECODED)
    guard.accepts(DECODED)
    vars(audio)['origin'] = guard.max_batch_mib, entry.audio_file
    return audio


def _reject(screen: ManifestScreen, entry: Any, cause: str, error: Exception | None = None) -> Any:
    screen.sample_guard.rejects(screen.sample(entry.id, entry.audio_file), cause, DECODED, error=error)
    return None
