# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Knows which transcripts can be tokenised later, in a worker, with the result that load time would give.

Loading has to tokenise whatever might raise, be left out, or come out otherwise the next time. That is everything, for
a parser that isn't one of NeMo's own.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from nemo.collections.common.parts.preprocessing.parsers import CharParser, ENCharParser, RUCharParser
from nemo.collections.common.tokenizers import AggregateTokenizer, AutoTokenizer, SentencePieceTokenizer

Doubts = Callable[[Sequence[Any]], list[int]]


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
