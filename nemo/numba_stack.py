# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Recognises a numba that would crash on this driver. It stands apart so that it imports without torch."""

import ctypes
import importlib.metadata

from packaging.version import Version

__all__ = ['crashing_stack', 'known_crash', 'mending_command']


# From this driver API on, libcuda has a cuCtxGetDevice_v2 that takes two arguments. Older numbas prefer any _v2
# symbol and pass one, so the driver follows a stray pointer (numba issue 10188). No exception handler sees that.
_FIRST_AFFECTED_DRIVER = 13000
_FIRST_SAFE_RELEASE = {'numba': Version('0.63.0.dev0'), 'numba-cuda': Version('0.10.1')}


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
        return None  # with no driver to crash in, numba fails cleanly and says so
    return known_crash(name, installed, api.value)


def known_crash(name: str, installed: str, driver_api: int) -> str | None:
    """Says why this numba would crash on this driver, by versions alone. ``name`` provides numba.cuda."""
    if Version(installed) >= _FIRST_SAFE_RELEASE[name] or driver_api < _FIRST_AFFECTED_DRIVER:
        return None
    return f"{name} {installed} crashes with this driver (API {driver_api}, from driver 580 on): numba issue 10188."


def mending_command(torch_cuda: str | None) -> str:
    """The pip command that installs kernels that work, given the CUDA version that torch was built for."""
    major = 12 if (torch_cuda or '').startswith('12.') else 13
    return f'pip install "numba-cuda[cu{major}]>=0.30" "numpy<2.5"'
