# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Passes a data set config's worker settings on to its DataLoader."""

import multiprocessing
from collections.abc import Callable, Mapping
from typing import Any

import torch

from nemo.utils import logging, logging_mode

__all__ = ['WORKER_KEYS', 'loader_from_config', 'loader_from_params']


_METHODS = multiprocessing.get_all_start_methods()
# Each key's check, and what it asks for.
_SETTINGS: dict[str, tuple[Callable[[Any], bool], str]] = {
    'persistent_workers': (lambda value: value in (True, False), "true or false"),
    'prefetch_factor': (lambda value: isinstance(value, int) and value > 0, "a positive number of batches"),
    'multiprocessing_context': (
        lambda value: isinstance(value, multiprocessing.context.BaseContext) or value in _METHODS,
        f"one of {', '.join(_METHODS)}",
    ),
    'timeout': (lambda value: isinstance(value, int | float) and value >= 0, "a number of seconds, or 0 for none"),
}
WORKER_KEYS = tuple(_SETTINGS)


def loader_from_config(config: Mapping[str, Any], **arguments: Any) -> torch.utils.data.DataLoader[Any]:
    """``DataLoader(**arguments)``, with the config's worker settings over them. A null one is as if absent.

    Raises:
        ValueError: If a setting that would be used has a bad value.
    """
    settings = {key: config[key] for key in WORKER_KEYS if config.get(key) is not None}
    if not arguments.get('num_workers'):
        # torch refuses them then, but num_workers=0 is a common override of a config that has them.
        if unused := [key for key, value in settings.items() if value]:
            logging.info(f"With num_workers=0, these have no effect: {', '.join(unused)}.", mode=logging_mode.ONCE)
        return torch.utils.data.DataLoader(**arguments)

    for key, value in settings.items():
        is_valid, wanted = _SETTINGS[key]
        if not is_valid(value):
            raise ValueError(f"The data set config has {key}={value!r}. Set it to {wanted}, or remove it.")
    if arguments.get('persistent_workers') and not settings.get('persistent_workers', True):
        logging.warning(
            "With persistent_workers=false, this loader's stream starts again in every epoch. Unless shuffle is on "
            "and shard_seed is 'trng', it then gives the same batches each time. Remove the key to have it go on."
        )
    return torch.utils.data.DataLoader(**arguments | settings)


def loader_from_params(
    params: Mapping[str, Any], keeps_workers: bool = False, **arguments: Any
) -> torch.utils.data.DataLoader[Any]:
    """``DataLoader(**arguments, **params)``, whose worker settings are treated as in ``loader_from_config``.

    Args:
        params: A config's ``dataloader_params``.
        keeps_workers: Whether workers persist, if ``params`` doesn't say.
    """
    settings = dict(params)
    if settings.get('persistent_workers') is not None:  # torch takes any truth value
        settings['persistent_workers'] = bool(settings['persistent_workers'])
    elif keeps_workers and settings.get('num_workers'):
        settings['persistent_workers'] = True
    others = {key: value for key, value in params.items() if key not in WORKER_KEYS}
    return loader_from_config(settings, **arguments, **others)
