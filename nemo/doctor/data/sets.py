# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Works out from the command line which manifests there are, and which of them describe tar files."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from nemo.collections.common.manifest.rows import rejoined
from nemo.collections.common.manifest.text import numbered_rows
from nemo.collections.common.parts.preprocessing.manifest import get_full_path, is_tarred_dataset
from nemo.doctor.data.results import Place
from nemo.doctor.report import WrongCall
from nemo.doctor.shard_names import expanded

__all__ = ['DataSet', 'data_sets', 'first_row', 'paths_in', 'placed_rows']


class DataSet(NamedTuple):
    """Manifests that share their shards. Plain ones have none."""

    manifests: list[str]
    tars: tuple[str, ...]
    has_cuts: bool = False  # in place of NeMo's rows
    shar: tuple[dict[str, str], ...] = ()  # each shard's file for each field


def data_sets(arguments: list[str], tar_options: list[list[str]]) -> list[DataSet]:
    """Each manifest once.

    Raises:
        WrongCall: If a manifest can't be opened, or its shards aren't known.
    """
    if len(tar_options) not in (0, 1, len(arguments)):
        raise WrongCall(f"Give --tars once, or once for each of the {len(arguments)} manifests.")
    groups = [tuple(dict.fromkeys(tar for text in option for tar in paths_in(text))) for option in tar_options]
    by_tars: dict[tuple[str, ...], list[str]] = {}
    seen, beside = set[str](), dict[Path, tuple[str, ...]]()
    for position, argument in enumerate(arguments):
        for manifest in paths_in(argument):
            if not os.path.isfile(manifest) or not os.access(manifest, os.R_OK):
                raise WrongCall(f"{manifest} is not a file that can be read. Give the path of a local manifest.")
            if os.path.realpath(manifest) not in seen:
                seen.add(os.path.realpath(manifest))
                tars = groups[position % len(groups)] if groups else _tars_beside(manifest, beside)
                by_tars.setdefault(tars, []).append(manifest)
    return [DataSet(manifests, tars) for tars, manifests in by_tars.items()]


def placed_rows(stream: Any, manifest: str) -> Iterator[tuple[Place, str]]:
    """Each row's text."""
    return ((Place(number, line), text) for number, (line, text) in enumerate(numbered_rows(stream, manifest), 1))


def first_row(manifest: str) -> dict[str, Any]:
    """Empty if the file doesn't start with a JSON object."""
    with suppress(ValueError, RecursionError, StopIteration), open(manifest, 'rb') as stream:
        row = json.loads(next(numbered_rows(stream, manifest))[1])
        return row if isinstance(row, dict) else {}
    return {}


def paths_in(text: str) -> list[str]:
    """The files in a list with commas, or in a pattern."""
    try:
        return [os.path.expanduser(path) for piece in rejoined(text.split(',')) for path in expanded(piece)]
    except ValueError as error:
        raise WrongCall(f"{text} is neither a file nor a pattern like audio_{{0..7}}.tar: {error}") from None


def _tars_beside(manifest: str, known: dict[Path, tuple[str, ...]]) -> tuple[str, ...]:
    row = first_row(manifest)
    audio = row.get('audio_filepath')
    if not isinstance(audio, str) or not ('shard_id' in row or is_tarred_dataset(audio, os.path.abspath(manifest))):
        return ()
    if os.path.isfile(get_full_path(audio, manifest)):
        return ()
    folder = Path(manifest).absolute().parent
    folder = folder.parent if folder.name == 'sharded_manifests' else folder
    if folder not in known:
        known[folder] = tuple(sorted(map(str, folder.glob('*.tar'))))
    if not known[folder]:
        raise WrongCall(f"{manifest} describes a tarred set, and {folder} has no .tar file. Name them with --tars.")
    return known[folder]
