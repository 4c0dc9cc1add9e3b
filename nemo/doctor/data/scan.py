# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Deals a data set's rows and shards to the checking processes."""

import os
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from nemo.collections.common.data.bad_samples.counts import DECODED, Finding
from nemo.collections.common.manifest.text import ManifestError
from nemo.doctor.data.checker import Checker, Settings
from nemo.doctor.data.cuts import CutChecker
from nemo.doctor.data.pool import outcomes
from nemo.doctor.data.results import STOPS, Fault, Place, Results, sample_at
from nemo.doctor.data.sets import DataSet, placed_rows
from nemo.doctor.data.store import TarredRows, Totals
from nemo.doctor.shard_names import number_in

__all__ = ['scan']


_CHUNK_ROWS, _CHUNK_SIGNS = 500, 2**20
_CRASHED = "reading it crashed the process"


class _Chunk(NamedTuple):
    manifest: str
    rows: list[tuple[Place, str]]
    size: int  # its share of the file's bytes

    def halves(self) -> list['_Chunk']:
        middle = len(self.rows) // 2
        parts = (self.rows[:middle], self.rows[middle:]) if middle else ()
        return [_Chunk(self.manifest, rows, self.size // 2) for rows in parts]


def scan(data: DataSet, settings: Settings, jobs: int, index: Path, totals: Totals) -> None:
    """Adds to the totals. ``index`` is a new file for a tarred set's rows."""
    if missing := [manifest for manifest in data.manifests if not os.path.isfile(manifest)]:
        for manifest in missing:
            totals.add_fault(Fault(manifest, None, None, STOPS, "the file is missing"))
        return
    if data.shar:
        _scan_shards(tuple(data.manifests), partial(_check_shar, settings, data), jobs, totals)
        return
    size, work = sum(map(os.path.getsize, data.manifests)), partial(_check_chunk, settings, data)
    with closing(TarredRows(index)) as waiting:
        with _bar('Rows', size, unit='B', unit_scale=True) as bar:
            for chunk, results in outcomes(work, _chunks(data.manifests, totals), jobs, _Chunk.halves):
                if results is None:
                    results = Results([Fault(chunk.manifest, chunk.rows[0][0], None, STOPS, _CRASHED)])
                    results.rows['all'] = 1
                totals.add(results)
                waiting.add(results.waiting)
                bar.update(chunk.size)
        if data.tars:
            waiting.finish()
            damaged = _scan_shards(data.tars, partial(_check_shard, settings, index), jobs, totals)
            _report_unmet(waiting, data.tars, damaged, settings, totals)


def _scan_shards(tars: tuple[str, ...], work: Any, jobs: int, totals: Totals) -> set[str]:
    damaged = set()
    with _bar('Shards', len(tars), unit='tar') as bar:
        for url, results in outcomes(work, tars, jobs, lambda _: []):
            results = results or Results([Fault(url, None, None, STOPS, _CRASHED)])
            totals.add(results)
            if any(fault.file == url and fault.audio_filepath is None for fault in results.faults):
                damaged.add(url)
            bar.update()
    return damaged


def _report_unmet(
    waiting: TarredRows, tars: tuple[str, ...], damaged: set[str], settings: Settings, totals: Totals
) -> None:
    by_number = {number_in(url): url for url in tars}
    for row in waiting:
        if row.entry is None or totals.has('met', row.manifest, row.place):
            continue
        url = by_number.get(row.shard_id) if row.shard_id else None
        cause = f"not in its shard, {url!r}" if url else "not in any of the shards"
        if url in damaged:
            cause = f"its shard can't be read to the end: {url!r}"
        results = Results()
        sample = sample_at(row.manifest, row.place, row.entry.audio_file)
        if settings.on_bad_sample == 'error':
            results.add_fault(sample, STOPS, cause)
        else:
            results.add(Finding(sample, cause, True, DECODED, url in damaged))
        totals.add(results)


def _chunks(manifests: list[str], totals: Totals) -> Iterator[_Chunk]:
    for manifest in manifests:
        rows: list[tuple[Place, str]] = []
        signs = position = 0
        with open(manifest, 'rb') as stream:
            try:
                for place, text in placed_rows(stream, manifest):
                    rows.append((place, text))
                    signs += len(text)
                    if len(rows) == _CHUNK_ROWS or signs > _CHUNK_SIGNS:
                        start, position = position, stream.tell()
                        yield _Chunk(manifest, rows, position - start)
                        rows, signs = [], 0
                if not (rows or position):
                    totals.add_fault(Fault(manifest, None, None, STOPS, "it has no rows"))
            except ManifestError as error:
                cause = str(error).removeprefix(f'Manifest {manifest!r}, ')
                totals.add_fault(Fault(manifest, None, None, STOPS, f"it can't be read past {cause}"))
                totals.is_complete = False
        yield _Chunk(manifest, rows, os.path.getsize(manifest) - position)


def _check_chunk(settings: Settings, data: DataSet, chunk: _Chunk) -> Results:
    torch.set_num_threads(1)
    checker = CutChecker(settings) if data.has_cuts else Checker(settings, bool(data.tars))
    return checker.check_rows(chunk.manifest, chunk.rows)


def _check_shar(settings: Settings, data: DataSet, cuts: str) -> Results:
    torch.set_num_threads(1)
    return CutChecker(settings).check_shar(data.shar[data.manifests.index(cuts)])


def _check_shard(settings: Settings, index: Path, url: str) -> Results:
    torch.set_num_threads(1)
    with closing(TarredRows(index)) as rows:
        return Checker(settings, tarred=True).check_shard(url, rows.with_key)


def _bar(title: str, total: int, **units: Any) -> Any:
    return tqdm(desc=title, total=total, disable=None, leave=False, **units)  # only on a terminal
