# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Reads Lightning checkpoints without running code that they name.

Beside its tensors, NeMo's checkpoint holds the model's config: OmegaConf's nodes and, where a part was made from a
dataclass, that class and the annotations of its fields. ``load_ptl_checkpoint`` keeps torch's restricted unpickler,
and allows those types for the length of one load.

``read_data`` is for callers that need only tensors and numbers, and must not fail on a user's own class. It builds no
other object. No allow-list could make torch's unpickler do that: it refuses some modules outright, and fills only
plain lists and dicts.
"""

import dataclasses
import enum
import importlib
import os
import pickle
import threading
import typing
import zipfile
from types import SimpleNamespace
from typing import Any

import torch

__all__ = ['Unread', 'load_ptl_checkpoint', 'read_data', 'read_data_or_empty']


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

_BUILT = {
    ('collections', 'OrderedDict'),
    ('torch._utils', '_rebuild_parameter'),
    ('torch._utils', '_rebuild_tensor_v2'),
}


class Unread:
    """Takes the place of an object, and ignores all that pickle does to build it."""

    def _ignore(self, *args: Any, **kwargs: Any) -> None:
        pass

    __init__ = __setstate__ = __setitem__ = append = extend = add = _ignore

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return Unread()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module, name) if (module, name) in _BUILT else Unread


def read_data(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Reads a checkpoint's tensors and plain values. Any other object becomes an ``Unread``.

    Nothing that the file names is imported or called, apart from what rebuilds a tensor. Tensors are mapped from the
    file, so those that aren't used cost nothing.

    Raises:
        ValueError: If the file is truncated or damaged.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith('constants.pkl') for name in archive.namelist()):
                raise ValueError("it is TorchScript")  # which torch.load would run
        # weights_only must be off for torch to take another unpickler. This one allows less than torch's.
        restricted = SimpleNamespace(__name__=__name__, Unpickler=_Unpickler)
        try:
            data = torch.load(os.fspath(path), 'cpu', restricted, weights_only=False, mmap=True)
        except RuntimeError:  # some file systems can't map
            data = torch.load(os.fspath(path), 'cpu', restricted, weights_only=False)
        return dict(data)
    except OSError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise ValueError(f"{path} is not a whole checkpoint: {error}") from error


def read_data_or_empty(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Like ``read_data``, but empty for anything that can't be read."""
    try:
        return read_data(path)
    except (OSError, ValueError):
        return {}
