# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What happens around a model's ``setup_*_data`` methods, and when they are called again.

A loader takes its share of the data when it is built. Under ``ddp_spawn`` and ``ddp_fork``, the launching process
builds it as rank 0, before the ranks exist. Repeating that call gives each rank what it would have had under ``ddp``,
whatever a subclass does in it.

A dataset's config doesn't say what the model wants the loader for, so the call announces that as a ``Purpose``.

A loader whose inputs have changed is marked stale, and built again when the Trainer starts. Not sooner, because most
callers set up new data right after the change.
"""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from lightning.fabric.utilities.seed import _collect_rng_states, _set_rng_states
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler

from nemo.utils import logging

if TYPE_CHECKING:
    from nemo.core.classes.modelPT import ModelPT

__all__ = [
    'Purpose',
    'current_purpose',
    'declare_purposes',
    'mark_loaders_stale',
    'note_setup_calls',
    'noted',
    'rebuild_for_this_rank',
    'rebuild_stale_loaders',
]


class _Split(NamedTuple):
    name: str
    attribute: str  # where the model keeps the loaders
    setup_one: str
    setup_all: str


_SPLITS = (
    _Split('train', '_train_dl', 'setup_training_data', 'setup_training_data'),
    _Split('validation', '_validation_dl', 'setup_validation_data', 'setup_multiple_validation_data'),
    _Split('test', '_test_dl', 'setup_test_data', 'setup_multiple_test_data'),
)
_SPLIT_OF = {method: split for split in _SPLITS for method in (split.setup_one, split.setup_all)}


@dataclass(eq=False)
class _Call:
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


_Around = Callable[['ModelPT', _Call], AbstractContextManager[None]]


def _wrap_own_methods(model_class: type, around: _Around) -> None:
    for name in _SPLIT_OF.keys() & vars(model_class).keys():
        setattr(model_class, name, _wrapped(vars(model_class)[name], name, around))


def _wrapped(method: Callable[..., Any], name: str, around: _Around) -> Callable[..., Any]:
    @functools.wraps(method)
    def set_up(model: 'ModelPT', *args: Any, **kwargs: Any) -> Any:
        with around(model, _Call(name, args, kwargs)):
            return method(model, *args, **kwargs)

    return set_up


def _loaders(model: 'ModelPT', split: _Split) -> list[Any]:
    return list(tree_leaves(getattr(model, split.attribute, None)))


@dataclass(eq=False)
class _Build:
    """All that it takes to build a split's loaders again."""

    call: _Call
    random_states: dict[str, Any]
    rank: int


def note_setup_calls(model_class: type) -> None:
    """Applies ``noted`` to the data set-up methods that the class itself defines."""
    _wrap_own_methods(model_class, _noting)


def noted(method: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    """Has a set-up method mark its loaders with the outermost call that built them, if the ranks are yet to start."""
    return _wrapped(method, name or method.__name__, _noting)


@contextmanager
def _noting(model: 'ModelPT', call: _Call) -> Iterator[None]:
    if getattr(model, '_in_noted_call', False) or not _ranks_start_later(model):
        yield
        return
    # Copied first, since building changes the config.
    build = _Build(copy.deepcopy(call), _collect_rng_states(include_cuda=False), model.global_rank)
    model._in_noted_call = True
    try:
        yield
    finally:
        model._in_noted_call = False
    for position, loader in enumerate(_loaders(model, _SPLIT_OF[call.method])):
        if hasattr(loader, '__dict__') and not _split_by_lightning(loader):
            loader._built_by = build, position


def rebuild_for_this_rank(model: 'ModelPT') -> None:
    """Rebuilds the loaders that were built as another rank. In place, for those that were passed to the Trainer."""
    trainer = model._trainer
    if trainer is None or trainer.lightning_module is not model:
        return
    loops = trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop, trainer.validate_loop, trainer.test_loop
    holders = [_loaders(model, split) for split in _SPLITS] + [loop._data_source.instance for loop in loops]
    rebuilt: dict[_Build, list[Any]] = {}
    for loader in tree_leaves(holders):
        build, position = getattr(loader, '_built_by', (None, 0))
        if build is not None and build.rank != model.global_rank:
            if build not in rebuilt:
                rebuilt[build] = _repeat(build, model)
            loader.__dict__ = vars(rebuilt[build][position])


def _repeat(build: _Build, model: 'ModelPT') -> list[Any]:
    call, split = copy.deepcopy(build.call), _SPLIT_OF[build.call.method]
    logging.info(f"Calling {call.method}() again, for the share of rank {model.global_rank}.")
    in_use = getattr(model, split.attribute)
    with isolate_rng(include_cuda=False):
        _set_rng_states(build.random_states)
        getattr(model, call.method)(*call.args, **call.kwargs)
    loaders = _loaders(model, split)
    setattr(model, split.attribute, in_use)
    return loaders


def _ranks_start_later(model: 'ModelPT') -> bool:
    strategy = getattr(getattr(model, '_trainer', None), 'strategy', None)
    starts_ranks = isinstance(getattr(strategy, 'launcher', None), _MultiProcessingLauncher)
    return starts_ranks and bool(model._rebuilds_loaders_per_rank)


def _split_by_lightning(loader: object) -> bool:
    """Whether the loader is the same on all ranks, as those of NeMo's own map-style datasets are."""
    is_plain = isinstance(loader, DataLoader) and type(loader.sampler) in (RandomSampler, SequentialSampler)
    return is_plain and type(getattr(loader, 'dataset', None)).__module__.startswith('nemo.')


_USUAL_FRAME_SECONDS = 0.01


@dataclass
class Purpose:
    """A model's use for a loader."""

    split: str
    on_bad_sample: str | None  # where the config has none
    frame_seconds: float
    is_guarded: bool = False

    @classmethod
    def of(cls, model: 'ModelPT', split: str) -> 'Purpose':
        """The purpose of a split, from the model's config alone, since loaders are built before its modules."""
        preprocessor = getattr(model, '_cfg', {}).get('preprocessor') or {}
        default = model._on_bad_training_sample if split == 'train' else None
        return cls(split, default, preprocessor.get('window_stride') or _USUAL_FRAME_SECONDS)


# Not an argument: only the config gets from a set-up method to its dataset, through methods that subclasses override.
current_purpose: ContextVar[Purpose | None] = ContextVar('current_purpose', default=None)


def declare_purposes(model_class: type) -> None:
    """Has each data set-up method that the class itself defines set ``current_purpose``."""
    _wrap_own_methods(model_class, _declaring)


@contextmanager
def _declaring(model: 'ModelPT', call: _Call) -> Iterator[None]:
    split = _SPLIT_OF[call.method]
    if call.method != split.setup_one or current_purpose.get() is not None:
        yield
        return
    purpose = Purpose.of(model, split.name)
    token = current_purpose.set(purpose if model._trainer_parts else None)  # a subclass may have none
    try:
        yield
    finally:
        current_purpose.reset(token)
    config: Any = next(iter((*call.args, *call.kwargs.values())), None)
    if not purpose.is_guarded and hasattr(config, 'get') and config.get('on_bad_sample') in ('error', 'skip'):
        logging.warning(
            f"{split.name}_ds.on_bad_sample has no effect: this kind of data set doesn't check its samples."
        )


_SPLITS_OF_STAGE = {'fit': ('train', 'validation'), 'validate': ('validation',), 'test': ('test',)}


def mark_loaders_stale(model: 'ModelPT', reason: str) -> None:
    """Marks the loaders that the model has now. ``reason`` completes "it was built before"."""
    for split in _SPLITS:
        for loader in _markable_loaders(model, split):
            loader._built_before = reason


def rebuild_stale_loaders(model: 'ModelPT', stage: str | None) -> None:
    """Builds the marked loaders that the stage uses again, from the model's config."""
    for split in _SPLITS:
        reasons = [one._built_before for one in _markable_loaders(model, split) if '_built_before' in vars(one)]
        if not reasons or split.name not in _SPLITS_OF_STAGE.get(stage or '', ()):
            continue
        section = f'{split.name}_ds'
        if model.cfg.get(section) is None:
            logging.warning(f"A loader was built before {reasons[0]}, and there is no {section} to build it from.")
        else:
            logging.warning(f"Building the loader of {section} again: it was built before {reasons[0]}.")
            getattr(model, split.setup_all)(model.cfg[section])


def _markable_loaders(model: 'ModelPT', split: _Split) -> list[Any]:
    return [one for one in _loaders(model, split) if hasattr(one, '__dict__') and hasattr(one, '__iter__')]
