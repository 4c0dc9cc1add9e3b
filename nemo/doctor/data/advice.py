# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Says what to change for each of the guard's causes."""

from nemo.doctor.data.results import SKIPPED, STOPS, USED, Fault
from nemo.doctor.report import FAULT, Finding

__all__ = ['advised', 'located']


_CONSEQUENCES = {
    SKIPPED: "Training skips it.",
    USED: "Training uses it as it is.",
    STOPS: "The job can't go past it.",
}
# By a phrase of the cause.
_FIXES = {
    "the file is missing": "Correct the path or mount the data, or remove the row.",
    "the file is empty": "Copy the file again, or remove the row.",
    "it can't be decoded": "Copy the file again or convert it to WAV or FLAC, or remove the row.",
    "samples are not finite": "Make the file again from its source, or remove the row.",
    "the offset is past the end": "Correct the row's offset.",
    "shorter than its manifest says": "Copy the file again if it is cut short, or else correct the row's duration.",
    "too short to featurise": "Remove the row, or set min_duration.",
    "no max_duration allows": "Cut the recording into segments, or set max_duration.",
    "the transcript is not text": "Give the row a string as its text.",
    "has no transcript": "Add its text, or write an empty one if it has no speech.",
    "the segment has no duration": "Add its duration, unless it does run to the end.",
    "needs the program": "Install it on every node, or convert the file to WAV or FLAC.",
    "tokens don't fit": "Check that the transcript belongs to this audio, or remove the row.",
    "channel_selector": "Set channel_selector in the recipe, or convert the file to mono.",
    "can't be read to the end": "Copy or build the shard again.",
    "not in ": "Build the shards again, or remove the row. For Lhotse's -sub rows, add --lhotse.",
    "no row names this member": "Add its row, or set skip_missing_manifest_entries in the recipe and here.",
    "a pipe or a device": "Put the recording there, or remove the row.",
    "it has no rows": "Write the manifest again.",
    "it can't be read past": "Save the manifest again, as UTF-8 with one JSON object a line.",
}


def advised(fault: Fault, level: str = FAULT) -> Finding:
    """The fault, with what to do."""
    fix = next((fix for phrase, fix in _FIXES.items() if phrase in fault.cause), "Mend or remove the row.")
    line = fault.place.line if fault.place else None
    details = {'file': fault.file, 'line': line, 'audio_filepath': fault.audio_filepath, 'action': fault.action}
    where = located(fault.file, line, fault.audio_filepath)
    return Finding(where, fault.cause, f"{_CONSEQUENCES[fault.action]} {fix}", level, details)


def located(file: str, line: int | None, audio: str | None) -> str:
    """In the form that editors open."""
    return file + (f':{line}' if line else '') + (f' ({audio})' if audio else '')
