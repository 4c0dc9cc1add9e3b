# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Loads an audio-text collection without making a Python object for each utterance.

A rank keeps a few numbers for each row of a shared snapshot, and a row is parsed and tokenised when it is read.
Loading only outlines the rows that are plainly good. Any that might raise, be left out, or come out otherwise the next
time is processed in full, so that its error comes at load time. With a parser that isn't NeMo's own, every row is.
"""

import functools
import io
import os
import pickle
import re
from array import array
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from math import inf, nan
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from nemo.collections.common.manifest.entries import FileIndex, StoredEntries, file_hashes, sorted_keys
from nemo.collections.common.manifest.rows import parsed_row, rejoined
from nemo.collections.common.manifest.snapshot import ManifestSnapshot, OutlineReader
from nemo.collections.common.manifest.text import ManifestError
from nemo.collections.common.parts.preprocessing import manifest
from nemo.collections.common.parts.preprocessing.parsers import CharParser, ENCharParser, RUCharParser
from nemo.collections.common.tokenizers import AggregateTokenizer, AutoTokenizer, SentencePieceTokenizer
from nemo.core.shared_memory.buffers import SharedBytesWriter, shared_arrays, smallest_indices
from nemo.utils import logging
from nemo.utils.data_utils import DataStoreObject, is_datastore_path

__all__ = [
    'ITEM_KEYS',
    'Amendments',
    'Doubts',
    'StoredRows',
    'Totals',
    'UnreadManifests',
    'doubts_of',
    'needs_language',
    'parse_as_usual',
    'tokens_of',
]


ITEM_KEYS = ('audio_file', 'duration', 'text', 'offset', 'speaker', 'orig_sr', 'token_labels', 'lang')
parse_as_usual = vars(manifest)['__parse_item']
Doubts = Callable[[Sequence[Any]], list[int]]
_SKIPPED, _KEPT, _FILTERED = range(3)
_Absent = Annotated[str, msgspec.Meta(min_length=1, max_length=0)]


class _Outline(msgspec.Struct, gc=False):
    """Has every key that can make the usual parser raise, or change an entry's file."""

    audio_filepath: str
    duration: Annotated[float, msgspec.Meta(gt=0)]
    text: str
    shard_id: int | str | None = None
    lang: str | None = None
    offset: float | None = None
    audio_filename: _Absent = ''
    video_file: str = ''
    video_filename: str = ''
    video_filepath: str = ''
    rttm_file: str | None = None
    rttm_filename: str | None = None
    rttm_filepath: str | None = None
    feature_file: str | None = None
    feature_filename: str | None = None
    feature_filepath: str | None = None


_MISFIT = _Outline('', nan, '')


class Totals(NamedTuple):
    """What a collection logs."""

    seconds: float
    filtered: int
    filtered_seconds: float
    all_have_durations: bool


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        raise pickle.PicklingError  # only called for what isn't a built-in value


class Amendments:
    """What loading learnt about some rows that their text doesn't say, such as a duration from an audio header.

    Built-in values are pickled into shared bytes. Other objects are kept as they are, since rows may share them.
    """

    def __init__(self) -> None:
        self._rows: Any = array('q')
        self._ends: Any = array('q', [0])
        self._bytes: Any = SharedBytesWriter('nemo-amendments')
        self._objects: dict[int, dict[str, Any]] = {}

    def add(self, row: int, fields: dict[str, Any]) -> None:
        """Rows must come in order."""
        try:
            _PlainPickler(pickled := io.BytesIO(), protocol=3).dump(fields)
        except pickle.PicklingError:
            self._objects[row] = fields
            return
        self._bytes.write(pickled.getvalue())
        self._rows.append(row)
        self._ends.append(self._bytes.size)

    def finish(self) -> None:
        """Ends the adding."""
        self._rows, self._ends = shared_arrays(np.asarray(self._rows), np.asarray(self._ends))
        self._bytes = self._bytes.finish()

    def of(self, row: int) -> Any:
        """The fields of one row."""
        if len(self._rows) and (at := self._rows.searchsorted(row)) < len(self._rows) and self._rows[at] == row:
            return pickle.loads(self._bytes.read(int(self._ends[at]), int(self._ends[at + 1])))
        return self._objects.get(row, {})


@dataclass(frozen=True, eq=False)
class StoredRows:
    """The rows that passed the filters, in the collection's order."""

    snapshot: ManifestSnapshot
    rows: np.ndarray
    durations: np.ndarray  # NaN where there is none
    amendments: Amendments
    parser: Any
    entry_type: Any
    working_folder: str | None = field(default_factory=lambda: _working_folder())
    names_tar_members: bool = False  # which no file system has to be asked about

    def item(self, position: int) -> dict[str, Any]:
        """The parsed row, not yet tokenised."""
        row = int(self.rows[position])
        amended = self.amendments.of(row)
        if len(amended) == len(ITEM_KEYS):
            return dict(amended)
        name, line = self.snapshot.place(row)
        path = name
        if self.working_folder and not os.path.isabs(name) and _working_folder() != self.working_folder:
            path = os.path.join(self.working_folder, name)  # relative audio paths start at the manifest
        parse = functools.partial(parse_as_usual, manifest_file=path, find_audio=not self.names_tar_members)
        return dict(parsed_row(line, self.snapshot.row(row), name, parse), **amended)

    def entry(self, position: int) -> Any:
        """The collection's tuple."""
        item = self.item(position)
        rest = (item[key] for key in ('offset', 'text', 'speaker', 'orig_sr', 'lang'))
        tokens = tokens_of(item, self.parser)
        return self.entry_type(int(self.rows[position]), item['audio_file'], item['duration'], tokens, *rest)


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


@dataclass
class UnreadManifests:
    """Waits in a collection until its constructor knows the filters."""

    manifests: Any
    parse_func: Callable[..., Any] | None
    screen: Any

    def load(
        self,
        collection: Any,
        parser: Any,
        limits: tuple[float | None, float | None],
        max_number: int | None,
        sort: bool,
        index: bool,
    ) -> tuple[StoredEntries, Totals]:
        """The collection's entries. With ``index``, it is also given its ``mapping``."""
        names = list(rejoined([self.manifests] if isinstance(self.manifests, str) else self.manifests))
        snapshot = ManifestSnapshot(names, [os.path.expanduser(DataStoreObject(name).get()) for name in names])
        scan = _Scan(self, snapshot, parser, limits, max_number, index)
        with self.screen.screening(snapshot.place) if self.screen else nullcontext():
            for name, block in snapshot.blocks():
                scan.read(name, block)
        scan.amendments.finish()

        rows, totals = scan.kept_rows()
        if sort and not index:
            rows = _by_duration(rows, scan.durations[rows])
        keys = sorted_keys(scan.hashes[rows] if index else scan.hashes)
        shards = scan.shards[rows] if len(scan.shards) else scan.shards
        rows, durations, keys, shards = shared_arrays(rows, scan.durations[rows], keys, shards)
        names_tar_members = bool(self.screen and self.screen.is_tarred) and not scan.has_found_files
        fields = snapshot, rows, durations, scan.amendments, parser, collection.OUTPUT_TYPE
        stored = StoredRows(*fields, names_tar_members=names_tar_members)
        if index:
            collection.mapping = FileIndex(stored, keys)
        if self.screen:
            self.screen.shard_of_entry = shards
        return StoredEntries(stored), totals


def _by_duration(rows: np.ndarray, durations: np.ndarray) -> np.ndarray:
    if len(rows) > 1 and np.isnan(durations).any():
        raise TypeError("Entries can't be sorted by duration, as some have none. Give each manifest row a duration.")
    return rows[np.argsort(durations, kind='stable')]


class _Scan:
    """One pass over the snapshot, which gives each row a fate and its numbers."""

    def __init__(
        self,
        source: UnreadManifests,
        snapshot: ManifestSnapshot,
        parser: Any,
        limits: tuple[float | None, float | None],
        max_number: int | None,
        index: bool,
    ) -> None:
        self._snapshot, self._parser, self._parse_func, self._screen = (
            snapshot,
            parser,
            source.parse_func,
            source.screen,
        )
        self._least = -inf if limits[0] is None else limits[0]
        self._most = inf if limits[1] is None else limits[1]
        self._room = max_number if max_number and max_number > 0 else inf
        self._outlines, self._doubts = OutlineReader(snapshot, _Outline, _MISFIT), doubts_of(parser)
        self._last_name: Any = None
        self.has_found_files = False  # among the rows that are parsed now, such as each manifest's first
        count = len(snapshot)
        self._fates, self.durations = np.zeros(count, np.int8), np.empty(count)
        self.hashes = np.empty(count if index else 0, np.uint32)
        self.shards = np.empty(count if self._screen and self._screen.is_tarred else 0, np.int32)
        self.amendments = Amendments()
        if self._doubts is None or self._parse_func is not None:
            custom = 'parser' if self._doubts is None else 'parse_func'
            logging.info(f"With a custom {custom}, each rank processes every manifest row now, and keeps it.")

    def read(self, name: Any, block: range) -> None:
        """Takes in a run of one manifest's rows."""
        span = slice(block.start, block.stop)
        fates, durations = self._fates[span], self.durations[span]
        repeatable = self._parse_func is None and not is_datastore_path(name)
        outlines = self._outlines.read(block) if repeatable and self._doubts else [_MISFIT] * len(block)
        durations[:] = [outline.duration for outline in outlines]
        fates[:] = np.where((durations < self._least) | (durations > self._most), _FILTERED, _KEPT)

        doubtful = ~(durations <= (self._screen.sample_guard.longest if self._screen else inf))
        doubtful[self._doubts(outlines) if self._doubts else []] = True
        doubtful[0] |= name is not self._last_name  # or each worker would repeat the parser's warnings
        self._last_name = name
        for at in np.flatnonzero(doubtful).tolist():
            has_room = self._room == inf or bool(np.count_nonzero(fates[:at] == _KEPT) < self._room)
            fates[at], outlines[at] = self._read_in_full(block[at], repeatable, has_room)
            durations[at] = outlines[at].duration
        if self._screen:
            self._screen.count_passed(len(block) - int(np.count_nonzero(doubtful)))
        self._forget_past_max_number(fates)

        if len(self.hashes):
            self.hashes[span] = file_hashes([outline.audio_filepath for outline in outlines])
        if len(self.shards):
            ids = [outline.shard_id for outline in outlines]
            numbers = {shard_id: self._screen.shard_number(name, shard_id) for shard_id in dict.fromkeys(ids)}
            self.shards[span] = list(map(numbers.__getitem__, ids))

    def kept_rows(self) -> tuple[np.ndarray, Totals]:
        """In the manifests' order."""
        kept, filtered, known = self._fates == _KEPT, self._fates == _FILTERED, ~np.isnan(self.durations)
        totals = Totals(
            float(self.durations.sum(where=kept & known)),
            int(np.count_nonzero(filtered)),
            float(self.durations.sum(where=filtered & known)),
            bool(known.all(where=kept | filtered)),
        )
        return smallest_indices(np.flatnonzero(kept), len(kept)), totals

    def _forget_past_max_number(self, fates: np.ndarray) -> None:
        if self._room < inf:
            kept = fates == _KEPT
            fates[np.cumsum(kept) - kept >= self._room] = _SKIPPED
            self._room -= int(np.count_nonzero(fates == _KEPT))

    def _read_in_full(self, row: int, repeatable: bool, has_room: bool) -> tuple[int, _Outline]:
        (name, line), text = self._snapshot.place(row), self._snapshot.row(row)
        parse = self._parse_func or parse_as_usual
        item = parsed_row(line, text, name, lambda text: parse(text, name), self._snapshot.rows_after(row))
        item['id'], listed = row, item['duration']
        self.has_found_files |= os.path.isabs(str(item.get('audio_file')))
        outline = _Outline('', nan, '', str(item.get('shard_id')))
        if self._screen and not self._screen.passes(item):
            return _SKIPPED, outline
        fields = {key: item[key] for key in ITEM_KEYS}
        if not has_room:
            return _SKIPPED, outline
        if (duration := item['duration']) is not None:
            outline.duration = float(duration)
            if duration < self._least or duration > self._most:
                return _FILTERED, outline

        if item['lang'] is None and needs_language(item, self._parser):
            raise ManifestError.at(name, line, "the row has no lang, which an aggregate tokenizer needs. Add it.")
        if (tokens := tokens_of(item, self._parser)) is None:
            if self._screen:
                self._screen.note_unparsed(row, item['audio_file'])
            return _FILTERED, outline

        if self._screen and self._parse_func is None:
            self._screen.remark_on(item, listed, text)
        amended = {} if duration is listed else {'duration': duration}
        if not repeatable or 'text_filepath' in text:
            amended = fields
        if self._doubts is None:
            amended['token_labels'] = tokens
        if amended:
            self.amendments.add(row, amended)
        if len(self.hashes):
            outline.audio_filepath = os.path.basename(item['audio_file'])
        return _KEPT, outline


def tokens_of(item: dict[str, Any], parser: Any) -> Any:
    """A parsed row's tokens, or None if the parser refuses its text."""
    text = item['text']
    if item['token_labels'] is not None:
        return item['token_labels']
    if text == '':
        return []
    return parser(text, item['lang']) if needs_language(item, parser) else parser(text)


def needs_language(item: dict[str, Any], parser: Any) -> bool:
    """Whether the row's tokens depend on its ``lang``."""
    has_text = item['token_labels'] is None and isinstance(item['text'], str) and item['text'] != ''
    return has_text and bool(getattr(parser, 'is_aggregate', False))


def doubts_of(parser: Any) -> Doubts | None:
    """Finds the rows, by their ``text`` and ``lang``, that the parser might refuse. None if it can't be deferred."""
    if type(parser) is CharParser:
        return lambda rows: []
    if type(parser) in (ENCharParser, RUCharParser):
        return _rows_with_numbers if parser('a') is not None else None
    tokenizer: Any = getattr(parser, 'wrapped_tokenizer', None)
    if type(tokenizer) is AggregateTokenizer and all(map(_is_repeatable, tokenizer.tokenizers_dict.values())):
        known = tokenizer.tokenizers_dict
        return lambda rows: [index for index, row in enumerate(rows) if row.lang not in known]
    return (lambda rows: []) if _is_repeatable(tokenizer) else None


def _is_repeatable(tokenizer: Any) -> bool:
    if type(tokenizer) not in (SentencePieceTokenizer, AutoTokenizer) or 'text_to_ids' in vars(tokenizer):
        return False
    inner = tokenizer.tokenizer
    merges = getattr(getattr(inner, 'backend_tokenizer', None), 'model', None)
    return not (getattr(inner, '_enable_sampling', False) or getattr(merges, 'dropout', None))


def _rows_with_numbers(rows: Sequence[Any]) -> list[int]:
    """Spelling a number out is the one step of normalising that fails on some texts."""
    texts = [row.text for row in rows]
    whole = ''.join(texts)
    if whole.isascii() and not any(digit in whole for digit in '0123456789'):
        return []
    search = _digit_once_transliterated().search
    return [index for index, text in enumerate(texts) if search(text)]


@functools.cache
def _digit_once_transliterated() -> re.Pattern[str]:
    from text_unidecode import unidecode

    signs = ''.join(sign for sign in map(chr, range(2**16)) if re.search('[0-9]', unidecode(sign)))
    return re.compile(f'[{re.escape(signs)}]')
