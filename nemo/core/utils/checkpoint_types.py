# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Reads NeMo's Lightning checkpoints with torch's restricted unpickler.

Beside its tensors, such a checkpoint holds the model's config: OmegaConf's nodes and, where a part was made from a
dataclass, that class and the annotations of its fields. Those types are allowed for the length of one load.
"""

import dataclasses
import enum
import importlib
import os
import pickle
import threading
import typing
from typing import Any

import torch

_TYPES_BY_MODULE = {
    'builtins': 'Ellipsis bool bytes dict float int list str tuple',
    'collections': 'defaultdict',
    'nemo.collections.asr.parts.context_biasing.boosting_graph_batched': 'PhraseItem',
    'omegaconf.base': 'ContainerMetadata Metadata UnionNode',
    'omegaconf.dictconfig': 'DictConfig',
    'omegaconf.listconfig': 'ListConfig',
    'omegaconf.nodes': 'AnyNode BooleanNode BytesNode EnumNode FloatNode IntegerNode PathNode StringNode',
    'pathlib': 'Path PosixPath WindowsPath',
    'pathlib._local': 'Path PosixPath WindowsPath',  # their home in Python 3.13
    'signal': 'Signals',
    'typing': 'Any Dict List Optional Tuple Union',
}
_CONFIG_SUFFIXES = 'Config', 'Params'  # NeMo's dataclasses with such a name are allowed too, and its enums
_GENERICS = [getattr(typing, name) for name in ('Dict', 'List', 'Optional', 'Tuple', 'Union')]
_lock = threading.Lock()  # torch has one list for all threads, and a load that ends takes its entries off it


def load_ptl_checkpoint(path: str | os.PathLike[str], map_location: Any = None) -> Any:
    """Like ``torch.load``, but also accepts the types that NeMo writes, and names any others that it finds."""
    with _lock:
        found = {name: _allowed(name) for name in _unlisted_names(path)}
        allowed = [(value, name) for name, value in found.items() if value is not None]
        try:
            with torch.serialization.safe_globals(list(allowed)):
                # weights_only is left at its default, which TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD can change.
                return torch.load(path, map_location=map_location)
        except pickle.UnpicklingError as error:
            if foreign := sorted(name for name, value in found.items() if value is None):
                raise pickle.UnpicklingError(
                    f"{path} was not loaded: it refers to {', '.join(foreign)}, which NeMo doesn't write and which "
                    "could run code. If you trust the file, load it within `torch.serialization.safe_globals([...])`, "
                    "listing those types."
                ) from error
            raise


def _unlisted_names(path: str | os.PathLike[str]) -> list[str]:
    """What the file refers to, less what torch or the caller already allows. Builds nothing."""
    try:
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except (ValueError, pickle.UnpicklingError):
        return []  # Not in torch.save's usual format. torch.load will read it or say why not.


def _allowed(name: str) -> Any:
    """What stands for a pickled name, or None if NeMo doesn't write it."""
    if name in _STAND_INS:
        return _STAND_INS[name]
    module, _, attribute = name.rpartition('.')
    if attribute in _TYPES_BY_MODULE.get(module, '').split():
        return getattr(importlib.import_module(module.removesuffix('._local')), attribute)
    if not module.startswith('nemo.'):
        return None
    try:
        value = getattr(importlib.import_module(module), attribute, None)
    except ImportError:
        return None
    if not isinstance(value, type) or value.__module__ != module:
        return None
    is_config = dataclasses.is_dataclass(value) and attribute.endswith(_CONFIG_SUFFIXES)
    return value if is_config or issubclass(value, enum.Enum) else None


def _subscript(generic: Any, arguments: Any) -> Any:
    if not any(generic is known for known in _GENERICS):
        raise pickle.UnpicklingError(f"Only annotations can be subscripted, not a {type(generic).__name__}.")
    return generic[arguments]


def _type_of_none(value: Any) -> type[None]:
    if value is not None:
        raise pickle.UnpicklingError(f"Only None's type can be taken, not that of a {type(value).__name__}.")
    return type(None)


# List[int] and NoneType are pickled as calls to getitem() and type(), which can do far more than these.
_STAND_INS = {'_operator.getitem': _subscript, 'builtins.type': _type_of_none}
