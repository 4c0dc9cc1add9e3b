# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Decides whether numba's CUDA kernels can run, without risking the process to find out."""

import ctypes
import importlib.metadata
import random
import warnings
from collections.abc import Callable, Hashable

import torch
from packaging.version import Version

from nemo.utils import logging, logging_mode

# From this driver API on, libcuda has a cuCtxGetDevice_v2 that takes two arguments. Older numbas prefer any _v2
# symbol and pass one, so the driver follows a stray pointer (numba issue 10188). No exception handler sees that.
_FIRST_AFFECTED_DRIVER = 13000
_FIRST_SAFE_RELEASE = {'numba': Version('0.63.0.dev0'), 'numba-cuda': Version('0.10.1')}

_verdicts: dict[Hashable, bool] = {}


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
    major = 12 if (torch.version.cuda or '').startswith('12.') else 13
    logging.warning(
        f"numba's CUDA kernels can't be used, so NeMo gets the same results from PyTorch instead. {cause}\n"
        f'To use the kernels, run: pip install "numba-cuda[cu{major}]>=0.30" "numpy<2.5"',
        mode=logging_mode.ONCE,
    )


def crashing_stack() -> str | None:
    """Says why numba would crash on this driver, or gives None. Asks the driver only for its version."""
    numba, cuda = importlib.import_module('numba'), importlib.import_module('numba.cuda')
    if numba.config.ENABLE_CUDASIM:
        return None
    name = 'numba-cuda' if getattr(cuda, 'implementation', None) == 'NVIDIA' else 'numba'
    installed = numba.__version__ if name == 'numba' else importlib.metadata.version(name)
    driver = importlib.import_module('numba.cuda.cudadrv.driver')
    # NVIDIA's own binding does its own symbol look-up.
    if Version(installed) >= _FIRST_SAFE_RELEASE[name] or getattr(driver, 'USE_NV_BINDING', False):
        return None
    api = ctypes.c_int()
    try:
        driver.find_driver().cuDriverGetVersion(ctypes.byref(api))
    except (driver.CudaSupportError, ValueError):
        return None  # with no driver to crash in, the trial fails cleanly and says so
    if api.value < _FIRST_AFFECTED_DRIVER:
        return None
    return f"{name} {installed} crashes with this driver (API {api.value}, from driver 580 on): numba issue 10188."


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
