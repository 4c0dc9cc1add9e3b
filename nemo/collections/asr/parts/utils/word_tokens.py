# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Finds the tokens behind each word of a transcript by their text, wherever the word boundaries have moved."""

from collections.abc import Iterator, Sequence
from typing import Any

__all__ = ['word_confidences']


_PART_OF_A_CHARACTER = '\ufffd'
_LONGEST_CHARACTER = 4  # in bytes, each of which may be a token


def word_confidences(decoding: Any, words: Sequence[str], confidences: Sequence[float], ids: Any) -> list[float]:
    """A confidence for each word that some token spells.

    Tokens don't say where a word starts: decoding removes the space before punctuation, and any Unicode space
    splits a word. Tokens that the text doesn't have, such as a stripped language tag, count for no word.
    """
    ids, text = [int(token_id) for token_id in ids], ''.join(words)
    word_at = [index for index, word in enumerate(words) for _ in word]
    of_words: list[list[float]] = [[] for _ in words]
    position = 0
    for start, stop, spelling in _spellings(decoding, ids):
        if spelling and text.startswith(spelling, position):
            if start and decoding.decode_ids_to_tokens([ids[start - 1]]) == ['\u2581']:
                start -= 1  # a word's opening mark, as a token of its own
            for index in set(word_at[position : position + len(spelling)]):
                of_words[index] += confidences[start:stop]
            position += len(spelling)
    return [decoding._aggregate_confidence(found) for found in of_words if found]


def _spellings(decoding: Any, ids: list[int]) -> Iterator[tuple[int, int, str]]:
    """Each token's span and text without spaces. The bytes of one character go together."""
    start = 0
    while start < len(ids):
        stops = range(start + 1, min(start + _LONGEST_CHARACTER, len(ids)) + 1)
        texts = ((stop, decoding.decode_ids_to_str(ids[start:stop])) for stop in stops)
        first = next(texts)
        whole = (pair for pair in texts if _PART_OF_A_CHARACTER not in pair[1])
        stop, text = next(whole, first) if _PART_OF_A_CHARACTER in first[1] else first
        yield start, stop, ''.join(text.split())
        start = stop
