# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""The names of ``torch.jit`` that torch 2.16 removed: torch's own wherever it has them, and stand-ins elsewhere."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import NoReturn, TypeVar

import torch

__all__ = ['fork', 'freeze', 'load', 'save', 'script', 'trace_module', 'wait']  # noqa: F822

_Result = TypeVar('_Result')


def __getattr__(name: str) -> Callable[..., object]:
    if name not in _STAND_INS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Not wrapped: the compiler recognises fork and wait by identity, and script reads its caller's frame.
    return getattr(torch.jit, name, _STAND_INS[name])


def _script(code: object) -> object:
    """Leaves the code to Python, but for an ONNX export, whose trace would fix a function's loops and branches."""
    return torch.jit.script_if_tracing(code) if inspect.isfunction(code) else code


def _fork(function: Callable[..., _Result], *args: object) -> _Result:
    return function(*args)


def _wait(result: _Result) -> _Result:
    return result


def _refuse(action: str, *args: object, **kwargs: object) -> NoReturn:
    raise RuntimeError(
        f"torch {torch.__version__} can't {action} a TorchScript model. Use ONNX, as with "
        "model.export('model.onnx'), or a torch before 2.16."
    )


_STAND_INS: dict[str, Callable[..., object]] = {
    'script': _script,
    'fork': _fork,
    'wait': _wait,
    'load': partial(_refuse, 'load'),
    **dict.fromkeys(('trace_module', 'freeze', 'save'), partial(_refuse, 'export')),
}
