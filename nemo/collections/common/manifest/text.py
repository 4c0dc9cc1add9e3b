# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Splits a manifest into the JSON text of its rows, however it was saved."""

import codecs
import io
import json
import locale
import re
from collections.abc import Iterator
from typing import Any, TextIO

from nemo.collections.common.data.streams import DAMAGE, decompressed, peeked
from nemo.utils import logging, logging_mode

__all__ = ['LONGEST_ROW', 'ManifestError', 'numbered_rows']


LONGEST_ROW = 16 * 2**20
_CHUNK = 2**16
# An array of objects, or objects that are indented over several lines each.
_NOT_ONE_A_LINE = re.compile(r'\s*(?:(\[)\s*[{\]]|\{\s*[\r\n])')
_GAP = re.compile(r'[\s,]*')


class ManifestError(RuntimeError, ValueError):
    """A manifest can't be read. Callers of the classic reader catch the first base, and of Lhotse's the second."""

    @classmethod
    def at(cls, manifest: object, line: int, fault: str) -> 'ManifestError':
        """The error for one line."""
        return cls(f"Manifest {str(manifest)!r}, line {line}: {fault}")

    @classmethod
    def of_json(cls, manifest: object, line: int, error: BaseException) -> 'ManifestError':
        """The error for a row that starts on the line, and that the JSON parser refused."""
        if isinstance(error, json.JSONDecodeError):
            fault = f"not valid JSON ({error.msg}, column {error.colno}). Each row must be one JSON object."
            return cls.at(manifest, line + error.lineno - 1, fault)
        return cls.at(manifest, line, "nested too deeply for the JSON parser. Mend or remove the row.")


def numbered_rows(stream: Any, manifest: object) -> Iterator[tuple[int, str]]:
    """Each row of a binary stream, with the line that it starts on.

    Raises:
        ManifestError: If the text can't be decoded or split.
    """
    line = 0
    try:
        head, stream = peeked(decompressed(stream), 1024)
        encoding = json.detect_encoding(head)
        text = io.TextIOWrapper(stream, encoding, errors='surrogateescape' if 'utf-8' in encoding else 'strict')
        spread = _NOT_ONE_A_LINE.match(head.decode(encoding, 'ignore'))
        rows = _spread_rows(text, manifest, in_array=bool(spread[1])) if spread else _lines(text, manifest)
        for line, row in rows:
            yield line, row if row.isascii() else _checked(row, manifest, line)
    except (*DAMAGE, UnicodeDecodeError) as error:
        fault = f"the file is damaged or cut short, here or further on ({error}). Copy or save it again."
        raise ManifestError.at(manifest, line + 1, fault) from error


def _lines(text: TextIO, manifest: object) -> Iterator[tuple[int, str]]:
    number = 0
    while line := text.readline(LONGEST_ROW + 2):
        number += 1
        if len(line) > LONGEST_ROW + line.endswith('\n'):
            raise _too_long(manifest, number)
        if row := line.lstrip('\ufeff').strip():  # joined files bring their byte order marks along
            yield number, row


def _spread_rows(text: TextIO, manifest: object, in_array: bool) -> Iterator[tuple[int, str]]:
    held, decode = text.read(_CHUNK), json.JSONDecoder().raw_decode
    start = held.index('[') + 1 if in_array else 0
    line, is_open = 1 + held.count('\n', 0, start), in_array
    while held:
        first = _GAP.match(held, start).end()  # type: ignore[union-attr]
        line, start = line + held.count('\n', start, first), first
        if start == len(held):
            held, start = text.read(_CHUNK), 0
        elif in_array and held[start] == (']' if is_open else '['):
            is_open, start = not is_open, start + 1
        else:
            try:
                end = decode(held, start)[1]
            except json.JSONDecodeError as error:
                held, start = _with_more(held[start:], text, manifest, line, error), 0
                continue
            except RecursionError as error:
                raise ManifestError.of_json(manifest, line, error) from None
            if end - start > LONGEST_ROW:
                raise _too_long(manifest, line)
            yield line, held[start:end]
            line, start = line + held.count('\n', start, end), end
    if is_open:
        raise ManifestError.at(manifest, line, "the JSON array is not closed, so the file may be cut short.")


def _with_more(row: str, text: TextIO, manifest: object, line: int, error: json.JSONDecodeError) -> str:
    """A row that didn't parse may only be incomplete."""
    if len(row) <= LONGEST_ROW and (more := text.read(max(_CHUNK, len(row)))):
        return row + more
    within_row = json.JSONDecodeError(error.msg, row, error.pos - (len(error.doc) - len(row)))
    if len(row) > LONGEST_ROW and (within_row.pos > LONGEST_ROW or error.msg.startswith('Unterminated')):
        raise _too_long(manifest, line)
    raise ManifestError.of_json(manifest, line, within_row)


def _checked(row: str, manifest: object, line: int) -> str:
    try:
        size = len(row.encode())
    except UnicodeEncodeError:
        return _in_local_encoding(row.encode(errors='surrogateescape'), manifest, line)
    if size > LONGEST_ROW:
        raise _too_long(manifest, line)
    return row


def _in_local_encoding(row: bytes, manifest: object, line: int) -> str:
    encoding = codecs.lookup(locale.getpreferredencoding(False)).name
    try:
        text = row.decode(encoding)
    except UnicodeDecodeError:
        fault = "not UTF-8. It may be in an older encoding such as Windows-1252: save the file as UTF-8."
        raise ManifestError.at(manifest, line, fault) from None
    logging.warning(f"{str(manifest)!r} is not UTF-8, and is read as the locale's {encoding}.", mode=logging_mode.ONCE)
    return text


def _too_long(manifest: object, line: int) -> ManifestError:
    return ManifestError.at(
        manifest, line, "a row of over 16 MiB. Check that this is a manifest, with one row a line."
    )
