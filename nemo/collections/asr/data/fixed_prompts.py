# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Language prompts outside training, where an utterance must get the same one every time."""

import copy
import zlib
from collections.abc import Mapping
from typing import Any

from omegaconf import DictConfig, open_dict

__all__ = ['AUTO', 'fixed_prompt', 'for_evaluation']


AUTO = 'auto'


def for_evaluation(config: Any) -> Any:
    """A copy of a validation or test set's config that asks for fixed prompts."""
    if not config.get('use_lhotse'):
        return config
    config = copy.deepcopy(config) if isinstance(config, DictConfig) else DictConfig(config)
    with open_dict(config):
        config.fixed_prompts = 'evaluation'
    return config


def fixed_prompt(cut: Any, config: Mapping[str, Any]) -> str | None:
    """The cut's key in the prompt dictionary, or None for the data set's language-agnostic prompt."""
    mode = (cut.custom or {}).get(config.get('prompt_mode_field', 'prompt_mode'))
    if config['fixed_prompts'] == 'transcription':
        return _for_transcription(cut, mode, config.get('target_lang'))
    # Mixing in the agnostic prompt is a way to train. Evaluation does it only where the set asks for it.
    mode = mode or config.get('default_prompt_mode', 'unified' if 'unified_auto_ratio' in config else 'langID')
    if mode not in ('langID', AUTO, 'unified'):
        raise ValueError(f"{cut.id} has the prompt mode {mode!r}. Use 'langID', 'auto' or 'unified'.")
    if mode == AUTO or (mode == 'unified' and _draw(cut) < config.get('unified_auto_ratio', 0.5)):
        return None
    return _language(cut)


def _for_transcription(cut: Any, mode: str | None, target_lang: str | None) -> str | None:
    if target_lang not in (None, AUTO):
        return target_lang
    # 'auto' is also the default of the transcription configs, so it yields to a row that insists on its language.
    if mode == 'langID':
        return _language(cut)
    if mode == AUTO:
        return None
    return target_lang or cut.supervisions[0].language or AUTO


def _language(cut: Any) -> str:
    language: str | None = cut.supervisions[0].language
    if not language:
        raise ValueError(
            f"{cut.id} has no language to prompt with. Give its manifest row a 'lang', name the field that has it in "
            "the data set's lang_field, or set default_prompt_mode=auto."
        )
    return language


def _draw(cut: Any) -> float:
    """Uniform in [0, 1), and independent of the order, the rank and where the file lies."""
    return zlib.crc32(f'{cut.duration:.3f} {cut.supervisions[0].text}'.encode()) / 2**32
