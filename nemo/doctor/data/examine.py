# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Scans the data sets and puts the report together."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from math import isnan
from pathlib import Path
from typing import Any

from nemo.collections.common.data.bad_samples.counts import BadSampleError, Tally
from nemo.collections.common.data.bad_samples.policy import SampleGuard
from nemo.collections.common.manifest.durations import HOUR
from nemo.doctor.data.advice import advised, located
from nemo.doctor.data.clean_manifest import check_target, write_clean
from nemo.doctor.data.loaders import loaders_to_check
from nemo.doctor.data.results import BIN_STARTS
from nemo.doctor.data.scan import scan
from nemo.doctor.data.sets import DataSet
from nemo.doctor.data.sources import Mix, Source, shares, sources_in
from nemo.doctor.data.store import Totals
from nemo.doctor.quiet import caught_warnings
from nemo.doctor.report import NOTE, Finding, Report, WrongCall, table

__all__ = ['examine']


_BAR = 40
# Tukey's far-out fences, on a log scale. Even in uniform data, an outlier is off by a factor of two.
_LEAST_FACTOR, _SPREADS = 2, 3


@contextmanager
def examine(options: argparse.Namespace) -> Iterator[Report]:
    """The report's findings are read from a temporary file, which lasts as long as the block."""
    if (options.min_duration or 0) > (float('inf') if options.max_duration is None else options.max_duration):
        raise WrongCall("--min-duration is above --max-duration, which leaves nothing to check.")
    with caught_warnings(), tempfile.TemporaryDirectory(prefix='nemo-doctor-') as name:
        loaders, of_configs = loaders_to_check(options, folder := Path(name))
        sources = [source for loader in loaders.values() for source in sources_in(loader)]
        sets = [source.data for source in sources if source.data]
        if options.write_clean:
            check_target(options.write_clean, sets)
        files = [file for data in sets for file in (*data.manifests, *data.tars)]
        with closing(Totals(folder, list(dict.fromkeys(files)))) as totals:
            for number, source in enumerate(sources):
                _scan(source, options.jobs, folder / f'rows-{number}.db', totals)
            parts = [_token_rates(totals)] if any(source.settings.tokenizer for source in sources) else []
            parts += [_counts(sources, totals, options.decode), _sources(loaders), _durations(totals)]
            parts += [_clean(options.write_clean, sets[0], totals)] if options.write_clean else []
            facts = {key: value for part in parts for key, value in part.facts.items()}
            remarks = (advised(remark, NOTE) for listed in totals.remarks.values() for remark in listed)
            findings = chain(of_configs, map(advised, totals.faults()), remarks, *(part.findings for part in parts))
            yield Report(facts, [line for part in parts for line in part.lines], findings)


def _scan(source: Source, jobs: int, index: Path, totals: Totals) -> None:
    if source.data:
        utterances, milliseconds = totals.utterances_by_bin.total(), totals.milliseconds_by_bin.total()
        scan(source.data, source.settings, jobs, index, totals)
        source.utterances = totals.utterances_by_bin.total() - utterances
        source.hours = (totals.milliseconds_by_bin.total() - milliseconds) / 1000 / HOUR


def _sources(loaders: dict[str, Mix | Source]) -> Report:
    facts, rows, notes = [], [], []
    for loader, node in loaders.items():
        for source, share in shares(node):
            fact: dict[str, Any] = {'loader': loader, 'source': source.name, 'checked': bool(source.data)}
            fact |= {'utterances': source.utterances, 'hours': source.hours, 'share': None if isnan(share) else share}
            counts = (source.utterances, f'{source.hours:,.2f}') if source.data else ('-', '-')
            facts.append(fact)
            rows.append((loader, source.name, *counts, '-' if isnan(share) else f'{share:.1%}'))
            if not source.data:
                fix = "The doctor reads local NeMo manifests, Lhotse's cuts and Shar."
                notes.append(Finding(loader, f"{source.name} was not checked", fix, NOTE))
    lines = ['', *table(('Loader', 'Source', 'Good utterances', 'Hours', 'Share'), *rows)]
    return Report({'sources': facts}, lines if any(loaders) and rows else [], notes)


def _counts(sources: list[Source], totals: Totals, decoded: bool) -> Report:
    sets = [source.data for source in sources if source.data]
    fraction = sources[0].settings.max_bad_fraction if sources else None
    good, rows = totals.utterances_by_bin.total(), totals.rows
    hours = totals.milliseconds_by_bin.total() / 1000 / HOUR
    facts: dict[str, Any] = {'rows': rows['all'], 'good': good, 'filtered': rows['filtered'], 'hours': hours}
    facts |= {'decoded': decoded, 'sets': [data._asdict() for data in sets]}
    shards = sum(len(data.tars) for data in sets)
    lines = [
        f"{rows['all']:,} rows" + f" and {shards:,} shards" * bool(shards) + f": {good:,} good ({hours:,.2f} h), "
        f"{rows['filtered']:,} filtered out." + " Only headers were read; --decode reads all." * (not decoded)
    ]
    findings = []
    if rows['remote']:
        cause = f"{rows['remote']:,} rows name audio in an object store, which was not checked"
        findings.append(Finding('remote audio', cause, "Check a local copy.", NOTE))
    if rows['all'] and rows['filtered'] == rows['all']:
        findings.append(Finding('all rows', "every one is filtered out", "Widen the duration limits."))
    try:
        Tally(totals.stages).stop_if_too_bad(fraction or SampleGuard().max_bad_fraction)
    except BadSampleError as error:
        cause, _, fix = str(error).partition('. ')
        findings.append(Finding('all rows', f"training would stop: {cause}", fix, NOTE))
    return Report(facts, lines, findings)


def _durations(totals: Totals) -> Report:
    counts, ends = totals.utterances_by_bin, (*BIN_STARTS[1:], None)
    bins: list[dict[str, Any]] = [
        {
            'from': BIN_STARTS[at],
            'to': ends[at],
            'utterances': counts[at],
            'hours': totals.milliseconds_by_bin[at] / 1000 / HOUR,
        }
        for at in (range(min(counts), max(counts) + 1) if counts else ())
    ]
    rows = [
        (
            f"{one['from']} to {one['to']}" if one['to'] else f"{one['from']} or more",
            one['utterances'],
            f"{one['hours']:,.2f}",
            '#' * -(-_BAR * one['utterances'] // max(counts.values())),
        )
        for one in bins
    ]
    return Report({'durations': bins}, ['', *table(('Seconds', 'Utterances', 'Hours', ''), *rows)] * bool(bins), [])


def _token_rates(totals: Totals) -> Report:
    empty = totals.count_rates('rate = 0')
    if not (quartiles := totals.rate_quartiles()):
        return Report({'tokens_per_second': None, 'empty_transcripts': empty}, ["No transcript has a token."], [])
    low, median, high = quartiles
    factor = max(_LEAST_FACTOR, (high / low) ** _SPREADS)
    least, most = low / factor, high * factor
    outliers = (
        Finding(
            located(manifest, line, audio),
            f"{rate:.3g} tokens a second, where the median is {median:.3g}",
            "Listen to it: the transcript may be wrong, or cover other audio.",
            NOTE,
            {'file': manifest, 'line': line, 'audio_filepath': audio, 'tokens_per_second': rate},
        )
        for manifest, line, audio, rate in totals.rates_outside(least, most)
    )
    facts = {'tokens_per_second': {'median': median, 'least': least, 'most': most}, 'empty_transcripts': empty}
    line = f"Tokens a second: median {median:.3g}, outliers below {least:.3g} or above {most:.3g}."
    return Report(facts, [line + f" {empty:,} transcripts are empty." * bool(empty)], outliers)


def _clean(target: str, data: DataSet, totals: Totals) -> Report:
    if not totals.is_complete:
        cause = "it was not written, as the rows after an unreadable line would be lost"
        return Report({'clean': None}, [], [Finding(target, cause, "Mend the manifest and run again.")])
    written = write_clean(target, data, totals)
    notes = []
    if written['made_absolute']:
        cause = f"{written['made_absolute']:,} rows had a relative path made absolute, so that it resolves from there"
        notes.append(Finding(target, cause, "To keep those lines as they are, write beside the manifest.", NOTE))
    if data.tars and written['rows'] < totals.rows['all']:
        cause = "Lhotse stops at a tar member whose row is gone"
        notes.append(Finding(target, cause, "With use_lhotse, set skip_missing_manifest_entries=true.", NOTE))
    return Report({'clean': written}, ['', f"Wrote {written['rows']:,} rows to {target}."], notes)
