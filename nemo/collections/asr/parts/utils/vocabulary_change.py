# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What every ``change_vocabulary`` has to do, beside building new output layers, to leave a consistent model."""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
from omegaconf import DictConfig, OmegaConf

from nemo.collections.asr.parts.utils.kept_weights import keep_learned_weights, token_ids
from nemo.core.classes.mixins.adapter_mixins import AdapterModuleMixin, update_module_class_with_adapter_class
from nemo.core.utils.loader_setup import mark_loaders_stale

__all__ = ['carry_adapters', 'changes_vocabulary', 'replace_tokenizer']


_Method = TypeVar('_Method', bound=Callable[..., Any])

_TOKENIZER_FILES = 'dir', 'model_path', 'vocab_path', 'spe_tokenizer_vocab', 'langs'
_OF_ONE_TOKENIZER_TYPE = 'custom_tokenizer', 'hf_kwargs'


def changes_vocabulary(method: _Method) -> _Method:
    """Makes a ``change_vocabulary`` all or nothing, and brings the rest of the model in line with the new layers.

    It also acts on the method's ``keep_weights``.
    A model with more that depends on the vocabulary updates it in ``_after_vocabulary_change()``.
    """

    @functools.wraps(method)
    def change(model: Any, *args: Any, **kwargs: Any) -> None:
        before = dict(model.named_children())
        old_ids = token_ids(model) if kwargs.get('keep_weights') else None
        with _undone_on_error(model):
            method(model, *args, **kwargs)
            replaced = [
                (before[name], new) for name, new in model.named_children() if before.get(name, new) is not new
            ]
            if not replaced:
                return
            for old, new in replaced:
                carry_adapters(old, new)
                new.to(next(model.encoder.parameters()).device)
                if (weight := next(old.parameters(), None)) is not None:
                    new.to(weight.dtype)
            if old_ids is not None:
                keep_learned_weights(model, before, old_ids)
            _update_labels(model)
            if hasattr(model, '_after_vocabulary_change'):
                model._after_vocabulary_change()
            mark_loaders_stale(model, 'the vocabulary changed')

    return cast(_Method, change)


def replace_tokenizer(model: Any, new: DictConfig) -> None:
    """Sets up a tokenizer, and leaves none of the previous one's files in the config or among the artifacts."""
    settings = cast(dict[str, Any], OmegaConf.to_container(model.cfg.tokenizer, resolve=True))
    same_type = settings['type'].lower() == str(new.get('type')).lower()
    for key in _TOKENIZER_FILES + (() if same_type else _OF_ONE_TOKENIZER_TYPE):
        settings.pop(key, None)
    settings.update(cast(dict[str, Any], OmegaConf.to_container(new, resolve=True)))
    model.cfg.tokenizer = settings
    model.artifacts = {key: item for key, item in model.artifacts.items() if not key.startswith('tokenizer.')}
    model._setup_tokenizer(OmegaConf.create(settings))


def carry_adapters(old: torch.nn.Module, new: torch.nn.Module) -> None:
    """Moves adapters to the module that takes another's place. Their shapes don't depend on the vocabulary."""
    successors = dict(new.named_modules())
    for name, module in old.named_modules():
        if not isinstance(module, AdapterModuleMixin) or name not in successors:
            continue
        if not isinstance(successors[name], AdapterModuleMixin):
            update_module_class_with_adapter_class(successors[name], cfg=None, update_config=False, verbose=False)
        for attribute in 'adapter_layer', 'adapter_cfg', 'adapter_name':
            if hasattr(module, attribute):
                setattr(successors[name], attribute, getattr(module, attribute))


def _update_labels(model: Any) -> None:
    """A transducer's constructor sizes it by ``labels``, and character loaders prefer them to their own."""
    head = getattr(model, 'joint', None) or getattr(model, 'decoder', None)
    if head is not None and 'labels' in model.cfg:
        model.cfg.labels = list(head.vocabulary)


@contextmanager
def _undone_on_error(model: Any) -> Iterator[None]:
    attributes = {**vars(model), '_modules': copy.copy(model._modules)}
    if 'artifacts' in attributes:
        attributes['artifacts'] = copy.copy(model.artifacts)
    config = copy.deepcopy(model.cfg)
    try:
        yield
    except BaseException:
        vars(model).clear()
        vars(model).update(attributes)
        model.cfg = config
        raise
