# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Tells a loader that is being built what a model wants it for. Its config doesn't say."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from nemo.utils import logging

_SPLITS = {'setup_training_data': 'train', 'setup_validation_data': 'validation', 'setup_test_data': 'test'}
_USUAL_FRAME_SECONDS = 0.01


@dataclass
class Purpose:
    """A model's use for a loader."""

    split: str
    on_bad_sample: str | None  # where the config has none
    frame_seconds: float
    is_guarded: bool = False

    @classmethod
    def of(cls, model: Any, split: str) -> 'Purpose':
        """Needs only the model's config, since loaders are built before its modules."""
        preprocessor = getattr(model, '_cfg', {}).get('preprocessor') or {}
        default = model._on_bad_training_sample if split == 'train' else None
        return cls(split, default, preprocessor.get('window_stride') or _USUAL_FRAME_SECONDS)


current_purpose: ContextVar[Purpose | None] = ContextVar('current_purpose', default=None)


def declare_purposes(model_class: type) -> None:
    """Has each data set-up method that the class itself defines set ``current_purpose``."""
    for name in _SPLITS.keys() & vars(model_class).keys():
        setattr(model_class, name, _declaring(vars(model_class)[name], _SPLITS[name]))


def _declaring(method: Callable[..., Any], split: str) -> Callable[..., Any]:
    @functools.wraps(method)
    def set_up(model: Any, *args: Any, **kwargs: Any) -> Any:
        if current_purpose.get() is not None:
            return method(model, *args, **kwargs)
        purpose = Purpose.of(model, split)
        token = current_purpose.set(purpose)
        try:
            result = method(model, *args, **kwargs)
        finally:
            current_purpose.reset(token)
        config: Any = next(iter((*args, *kwargs.values())), None)
        if not purpose.is_guarded and hasattr(config, 'get') and config.get('on_bad_sample') in ('error', 'skip'):
            logging.warning(
                f"{split}_ds.on_bad_sample has no effect: this kind of data set doesn't check its samples."
            )
        return result

    return set_up
