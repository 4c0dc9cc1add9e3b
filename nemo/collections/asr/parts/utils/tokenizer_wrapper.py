# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Lets a tokenizer stand where a manifest's text parser goes."""

from typing import Any

from nemo.collections.common.tokenizers.aggregate_tokenizer import AggregateTokenizer


class TokenizerWrapper:
    """An aggregate tokenizer takes the language as a second argument, or spans that each have their own."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.is_aggregate = isinstance(tokenizer, AggregateTokenizer)

    @property
    def wrapped_tokenizer(self) -> Any:
        """The tokenizer that alone decides the tokens, or None if a subclass has a say."""
        return self._tokenizer if type(self).__call__ is TokenizerWrapper.__call__ else None

    def __call__(self, text: Any, *language: str) -> Any:
        if self.is_aggregate and isinstance(text, list):
            return [token for span in text for token in self(span['str'], span['lang'])]
        return self._tokenizer.text_to_ids(text, *language)
