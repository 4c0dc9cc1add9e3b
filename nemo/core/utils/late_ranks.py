# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Builds loaders again in ranks that start after the model was made, as under ``ddp_spawn`` and ``ddp_fork``.

A loader takes its share of the data when it is built, and the launching process builds it as rank 0. Repeating the
call that built it gives each rank what it would have had under ``ddp``, whatever a subclass does in that call.
"""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lightning.fabric.utilities.seed import _collect_rng_states, _set_rng_states
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler

from nemo.utils import logging

# Each method, and where it leaves its loaders.
_ATTRIBUTES = {
    'setup_training_data': '_train_dl',
    'setup_validation_data': '_validation_dl',
    'setup_multiple_validation_data': '_validation_dl',
    'setup_test_data': '_test_dl',
    'setup_multiple_test_data': '_test_dl',
}


@dataclass(eq=False)
class _Call:
    method: str
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    random_states: dict[str, Any]
    rank: int


def note_setup_calls(model_class: type) -> None:
    """Applies ``noted`` to the data set-up methods that the class itself defines."""
    for name in _ATTRIBUTES.keys() & vars(model_class).keys():
        setattr(model_class, name, noted(vars(model_class)[name], name))


def noted(method: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    """Marks the loaders with the outermost call that built them, if their ranks are yet to start."""
    name = name or method.__name__

    @functools.wraps(method)
    def set_up(model: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(model, '_in_noted_call', False) or not _ranks_start_later(model):
            return method(model, *args, **kwargs)
        # Copied first, since building changes the config.
        call = _Call(name, copy.deepcopy((args, kwargs)), _collect_rng_states(include_cuda=False), model.global_rank)
        model._in_noted_call = True
        try:
            result = method(model, *args, **kwargs)
        finally:
            model._in_noted_call = False
        for position, loader in enumerate(tree_leaves(getattr(model, _ATTRIBUTES[name]))):
            if hasattr(loader, '__dict__') and not _split_by_lightning(loader):
                loader._built_by = call, position
        return result

    return set_up


def rebuild_for_this_rank(model: Any) -> None:
    """Changes the loaders in place, so that it holds for those that were also passed to the Trainer."""
    trainer = model.trainer
    loops = trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop, trainer.validate_loop, trainer.test_loop
    holders = [getattr(model, name) for name in _ATTRIBUTES.values()] + [loop._data_source.instance for loop in loops]
    rebuilt: dict[_Call, list[Any]] = {}
    for loader in tree_leaves(holders):
        call, position = getattr(loader, '_built_by', (None, 0))
        if call is not None and call.rank != model.global_rank:
            if call not in rebuilt:
                rebuilt[call] = _repeat(call, model)
            loader.__dict__ = vars(rebuilt[call][position])


def _repeat(call: _Call, model: Any) -> list[Any]:
    logging.info(f"Calling {call.method}() again, for the share of rank {model.global_rank}.")
    attribute = _ATTRIBUTES[call.method]
    in_use = getattr(model, attribute)
    args, kwargs = copy.deepcopy(call.arguments)
    with isolate_rng(include_cuda=False):
        _set_rng_states(call.random_states)
        getattr(model, call.method)(*args, **kwargs)
    loaders = tree_leaves(getattr(model, attribute))
    setattr(model, attribute, in_use)
    return loaders


def _ranks_start_later(model: Any) -> bool:
    strategy = getattr(getattr(model, '_trainer', None), 'strategy', None)
    starts_ranks = isinstance(getattr(strategy, 'launcher', None), _MultiProcessingLauncher)
    return starts_ranks and bool(model._trainer_parts)


def _split_by_lightning(loader: object) -> bool:
    """NeMo's own map-style sets are the same on all ranks."""
    is_plain = isinstance(loader, DataLoader) and type(loader.sampler) in (RandomSampler, SequentialSampler)
    return is_plain and type(getattr(loader, 'dataset', None)).__module__.startswith('nemo.')
