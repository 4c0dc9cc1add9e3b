# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Keeps on disk whatever grows with the manifest, so that memory doesn't."""

import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nemo.collections.common.data.bad_samples.policy import MOST_REMARKS
from nemo.doctor.data.results import Fault, Place, Results, TarredRow

__all__ = ['TarredRows', 'Totals']


def _scratch_database(path: Path, tables: str) -> sqlite3.Connection:
    database = sqlite3.connect(path)
    database.executescript(f'PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; {tables}')
    return database


def _blob(text: str) -> bytes:
    """File names needn't be valid Unicode, and SQLite's text must."""
    return text.encode(errors='surrogatepass')


class Totals:
    """The results of all work. Faults come back in the order of the manifests and their lines."""

    def __init__(self, folder: Path, files: list[str]) -> None:
        self._numbers = {file: number for number, file in enumerate(files)}
        self._files = files
        self._database = _scratch_database(
            folder / 'totals.db',
            """CREATE TABLE faults (file, row, member, fault, PRIMARY KEY (file, row, member)) WITHOUT ROWID;
            CREATE TABLE rates (file, row, line, audio, rate);
            CREATE TABLE met (file, row, PRIMARY KEY (file, row)) WITHOUT ROWID;""",
        )
        self.rows, self.stages = Counter[str](), Counter[str]()
        self.utterances_by_bin, self.milliseconds_by_bin = Counter[int](), Counter[int]()
        self.remarks: dict[str, list[Fault]] = {}  # the first of each cause
        self.is_complete = True  # whether every row has been checked

    def add(self, results: Results) -> None:
        """Takes in one piece of work."""
        numbers, insert = self._numbers, self._database.executemany
        for fault in results.faults:
            self.add_fault(fault)
        for remark in results.remarks:
            if len(listed := self.remarks.setdefault(remark.cause, [])) < MOST_REMARKS and remark not in listed:
                listed.append(remark)
        rates = ((numbers[file], *place, _blob(audio), rate) for file, place, audio, rate in results.token_rates)
        insert('INSERT INTO rates VALUES (?, ?, ?, ?, ?)', rates)
        insert('INSERT OR IGNORE INTO met VALUES (?, ?)', ((numbers[file], place.row) for file, place in results.met))
        self.rows.update(results.rows)
        self.stages.update(results.tally.counts)
        self.utterances_by_bin.update(results.utterances_by_bin)
        self.milliseconds_by_bin.update(results.milliseconds_by_bin)

    def add_fault(self, fault: Fault) -> None:
        """Of a member that several shards have, only the first fault is kept."""
        row = fault.place.row if fault.place else 0
        values = self._numbers[fault.file], row, _blob(fault.audio_filepath or ''), pickle.dumps(fault)
        self._database.execute('INSERT OR IGNORE INTO faults VALUES (?, ?, ?, ?)', values)

    def faults(self) -> Iterator[Fault]:
        """All of them."""
        return (pickle.loads(fault) for (fault,) in self._database.execute('SELECT fault FROM faults'))

    def has(self, table: str, manifest: str, place: Place) -> bool:
        """Whether a row is among the 'faults', or those that were 'met' in a shard."""
        query = f'SELECT 1 FROM {table} WHERE file = ? AND row = ?'
        return self._database.execute(query, (self._numbers[manifest], place.row)).fetchone() is not None

    def rate_quartiles(self) -> list[float]:
        """Of the transcripts that have tokens. Empty if there is none."""
        self._database.execute('CREATE INDEX IF NOT EXISTS by_rate ON rates (rate)')
        count, query = self.count_rates('rate > 0'), 'SELECT rate FROM rates WHERE rate > 0 ORDER BY rate LIMIT ?, 1'
        return [self._database.execute(query, (count * part // 4,)).fetchone()[0] for part in (1, 2, 3) if count]

    def count_rates(self, condition: str) -> int:
        """How many rates meet the condition."""
        return int(self._database.execute(f'SELECT count(*) FROM rates WHERE {condition}').fetchone()[0])

    def rates_outside(self, least: float, most: float) -> Iterator[tuple[str, int, str, float]]:
        """Each with its manifest, line and audio."""
        query = 'SELECT * FROM rates WHERE rate > 0 AND rate NOT BETWEEN ? AND ? ORDER BY file, row'
        for file, _, line, audio, rate in self._database.execute(query, (least, most)):
            yield self._files[file], line, audio.decode(errors='surrogatepass'), rate

    def close(self) -> None:
        """Ends the use."""
        self._database.close()


class TarredRows:
    """A tarred set's rows by key. One process fills it; once that has finished, any may open it."""

    def __init__(self, path: Path) -> None:
        self._database: Any
        if path.exists():
            self._database = sqlite3.connect(f'{path.as_uri()}?immutable=1', uri=True)
        else:
            self._database = _scratch_database(path, 'CREATE TABLE rows (key, row);')

    def add(self, rows: list[TarredRow]) -> None:
        """While filling."""
        self._database.executemany('INSERT INTO rows VALUES (?, ?)', ((_blob(r.key), pickle.dumps(r)) for r in rows))

    def finish(self) -> None:
        """Ends the filling."""
        self._database.execute('CREATE INDEX by_key ON rows (key)')
        self._database.commit()

    def with_key(self, key: str) -> list[TarredRow]:
        """The rows of one member."""
        return [
            pickle.loads(row) for (row,) in self._database.execute('SELECT row FROM rows WHERE key = ?', [_blob(key)])
        ]

    def __iter__(self) -> Iterator[TarredRow]:
        return (pickle.loads(row) for (row,) in self._database.execute('SELECT row FROM rows'))

    def close(self) -> None:
        """Ends the use."""
        self._database.close()
