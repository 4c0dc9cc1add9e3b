# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Reads the tensors and plain values of a checkpoint, and builds none of its other objects.

``weights_only`` refuses a whole file for one unknown class, and a model's config can hold any. Here each such object
becomes an ``Unread``: nothing that the file names is imported or called, apart from what rebuilds a tensor.
"""

import os
import pickle
import zipfile
from types import SimpleNamespace
from typing import Any

import torch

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
    """The checkpoint, with its tensors mapped from the file, so that those that aren't used cost nothing.

    Raises:
        ValueError: If the file is not a whole checkpoint.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith('constants.pkl') for name in archive.namelist()):
                raise ValueError("it is TorchScript")  # which torch.load would run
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


def read_data_if_whole(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Like ``read_data``, but empty for anything that can't be read."""
    try:
        return read_data(path)
    except (OSError, ValueError):
        return {}
