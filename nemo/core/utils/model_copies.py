# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What a model leaves out of a pickle or a deep copy, and how the copy gets its own instead."""

import copy
import uuid
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, Sampler

from nemo.core.classes.mixins import access_mixins
from nemo.core.utils.shallow_copy import shallow_copy
from nemo.utils import model_utils
from nemo.utils.app_state import AppState

__all__ = ['finish_copy', 'state_to_copy']


def state_to_copy(state: dict[str, Any]) -> dict[str, Any]:
    """A model's attributes, with what this process holds about it elsewhere."""
    state = {**state, **{name: _at_rest(state[name]) for name in ('_train_dl', '_validation_dl', '_test_dl')}}
    if wraps_step := hasattr(state.get('training_step'), '_self_wrapper'):  # wrapt's, and bound to the original
        del state['training_step']
    guid = state['model_guid']
    access = copy.deepcopy(access_mixins._ACCESS_CFG.get(guid))
    state['_for_the_copy'] = wraps_step, AppState().get_model_metadata_from_guid(guid).restoration_path, access
    return state


def finish_copy(model: Any) -> None:
    """Completes a model whose state has been set. It gets a GUID of its own, since global settings go by that."""
    wraps_step, restoration_path, access = vars(model).pop('_for_the_copy')
    if wraps_step:
        model.training_step = model_utils.wrap_training_step(model.training_step)
    original, guid = model.model_guid, str(uuid.uuid4())
    AppState().register_model_guid(guid, restoration_path)  # save_to() takes the artifacts from that file
    if access is not None:
        access_mixins.set_access_cfg(access, guid)
    for module in model.modules():
        if vars(module).get('model_guid') == original:
            module.model_guid = guid


def _at_rest(value: Any) -> Any:
    """A loader without the pass that may be under way in it. One that has none is returned itself."""
    if isinstance(value, DataLoader | Sampler | IterableDataset):
        attributes = _at_rest(vars(value))
        if attributes is vars(value):
            return value
        return shallow_copy(value, attributes)
    if type(value) in (dict, list, tuple):
        items = list(value.values() if isinstance(value, dict) else value)
        resting = [_at_rest(item) for item in items]
        if all(one is other for one, other in zip(items, resting, strict=True)):
            return value
        return type(value)(zip(value, resting, strict=True) if isinstance(value, dict) else resting)
    return None if isinstance(value, Iterator) else value
