# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Decides whether numba's CUDA kernels can run, without risking the process to find out."""

import functools
import importlib
import random
import warnings
from collections.abc import Callable, Hashable

import torch

from nemo.numba_stack import crashing_stack, mending_command
from nemo.utils import logging, logging_mode

__all__ = ['check_numba_driver', 'kernels_can_run', 'warn_of_fallback']


_verdicts: dict[Hashable, bool] = {}


@functools.cache
def check_numba_driver() -> None:
    """Raises a RuntimeError with the remedy if numba's first use of a CUDA context would segfault."""
    if cause := crashing_stack():
        # A build with the fix backported has an old version too, so see which symbol this one would call.
        driver = importlib.import_module('numba.cuda.cudadrv.driver').driver
        if driver._find_api('cuCtxGetDevice').__name__ == 'cuCtxGetDevice_v2':
            raise RuntimeError(f"{cause}\nTo use numba's CUDA kernels, run: {mending_command(torch.version.cuda)}")


def kernels_can_run(key: Hashable, trial: Callable[[], None]) -> bool:
    """Whether some kernels work in this process. If not, warns once with the cause and the remedy.

    Args:
        key: Stands for the kernels, their argument types and the device. Each key is decided once.
        trial: Compiles and launches them on a tiny input, and raises if anything is wrong. It is not called on a
            stack that is known to crash.
    """
    if key not in _verdicts:
        fault = crashing_stack() or _trial_fault(trial)
        _verdicts[key] = fault is None
        if fault:
            warn_of_fallback(fault)
    return _verdicts[key]


def warn_of_fallback(cause: str) -> None:
    """Tells the user, once for each cause, that PyTorch stands in for the kernels, and what mends the install."""
    logging.warning(
        f"numba's CUDA kernels can't be used, so NeMo gets the same results from PyTorch instead. {cause}\n"
        f"To use the kernels, run: {mending_command(torch.version.cuda)}",
        mode=logging_mode.ONCE,
    )


def _trial_fault(trial: Callable[[], None]) -> str | None:
    random_state = random.getstate()  # the TDT launcher draws from it, and a seeded run must not notice the trial
    torch.cuda.empty_cache()  # numba loads its code outside torch's allocator, which may be holding all free memory
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')  # numba remarks on the tiny grid
            trial()
    except Exception as error:  # a broken compiler stack raises anything, from AttributeError to RecursionError
        if isinstance(error, torch.cuda.OutOfMemoryError) or 'OUT_OF_MEMORY' in str(error):
            raise  # says nothing about the kernels, so the next call tries again
        return f"A trial launch failed with {type(error).__name__}: {' '.join(str(error).split())[:400]}"
    finally:
        random.setstate(random_state)
    return None
