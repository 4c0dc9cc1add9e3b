# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Carries what a model has learned over to the layers that ``change_vocabulary`` builds."""

import math
import re
from typing import Any

import torch

from nemo.utils import logging

__all__ = ['keep_learned_weights', 'token_ids']


TokenIds = dict[str | None, dict[str, int]]  # by language, which only an aggregate tokenizer has

_HEADS = 'decoder', 'joint', 'ctc_decoder', 'transf_decoder', 'log_softmax'
_HAS_A_ROW_PER_TOKEN = re.compile(
    r'(prediction\.(embed|embeds\.\d+)|joint_net\.\d+|decoder_layers\.0|.*token_embedding|mlp\.layer0)\.(weight|bias)'
)
_MOST_FOR_NEW_TOKENS = 0.01  # of the probability
# The second says that evaluation mode is only left over from transcribe(), and ends when training starts.
_MODE = 'training', '_in_eval_mode_for_inference'


def token_ids(model: Any) -> TokenIds:
    """The id of each of a model's tokens."""
    tokenizer = getattr(model, 'tokenizer', None)
    if tokenizer is None:
        labels = (getattr(model, 'joint', None) or model.decoder).vocabulary
        return {None: {label: index for index, label in enumerate(labels)}}
    found: TokenIds = {}
    for language, part in getattr(tokenizer, 'tokenizers_dict', {None: tokenizer}).items():
        first = 0 if language is None else tokenizer.token_id_offset[language]
        tokens = part.ids_to_tokens(list(range(part.vocab_size)))
        found[language] = {token: index for index, token in enumerate(tokens, first)}
    return found


def keep_learned_weights(model: Any, old_modules: dict[str, torch.nn.Module], old_ids: TokenIds) -> None:
    """Copies the weights, and moves the rows of the tokens that stay. Modes and frozen weights stay too.

    Raises:
        ValueError: If a layer of an unknown kind depends on the size of the vocabulary.
    """
    new_ids = token_ids(model)
    rows = _shared_rows(old_ids, new_ids)
    old_size, new_size = (1 + max(max(part.values()) for part in ids.values()) for ids in (old_ids, new_ids))
    for head in (name for name in _HEADS if name in old_modules):
        old, new = old_modules[head], getattr(model, head)
        weights, old_weights = new.state_dict(keep_vars=True), old.state_dict(keep_vars=True)
        for name, weight in weights.items():
            value = old_weights[name].detach()
            if _HAS_A_ROW_PER_TOKEN.fullmatch(name):
                # After the tokens come the blanks and durations or, in a Transformer decoder, unused rows.
                after = value[:0] if hasattr(model, 'transf_decoder') else value[old_size:]
                value = torch.cat([_token_rows(value[:old_size], rows, len(weight) - len(after), name), after])
            if value.shape != weight.shape:
                raise ValueError(f"keep_weights doesn't know which rows of {head}.{name} belong to which token.")
            weight.requires_grad_(old_weights[name].requires_grad).data.copy_(value)
        old_parts = dict(old.named_modules())
        for name, part in new.named_modules():
            state = vars(old_parts.get(name, old))
            vars(part).update({key: state[key] for key in _MODE if key in state})
    logging.info(f"Kept the weights of {len(rows)} of {old_size} tokens. {new_size - len(rows)} tokens are new.")


def _shared_rows(old: TokenIds, new: TokenIds) -> dict[int, int]:
    """The old id for each new one that has any.

    A language goes to the one of its name. A single tokenizer goes to the language that has most of its tokens.
    """
    rows: dict[int, int] = {}
    for language, tokens in old.items():
        if language is None and None not in new:
            shared = {name: len(tokens.keys() & part.keys()) for name, part in new.items()}
            language = max(shared, key=shared.__getitem__)
        for token, new_id in new.get(language, new.get(None, {})).items():
            if token in tokens:
                rows.setdefault(new_id, tokens[token])
    return rows


def _token_rows(old: torch.Tensor, rows: dict[int, int], count: int, name: str) -> torch.Tensor:
    """A new token gets the mean of the others, so its score is never the highest, and a lower bias."""
    kept = old[list(rows.values())]
    new = (kept if rows else old).mean(dim=0, keepdim=True).repeat_interleave(count, dim=0)
    if name.endswith('bias') and 0 < len(rows) < count:
        new -= math.log((count - len(rows)) / _MOST_FOR_NEW_TOKENS)
    new[list(rows)] = kept
    return new
