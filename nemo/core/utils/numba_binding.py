# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Keeps NUMBA_CUDA_USE_NVIDIA_BINDING from breaking the import of numba.cuda."""

import importlib.util
import os
from pathlib import Path

from nemo.utils import logging

__all__ = ['ignore_unusable_nvidia_binding']


_VARIABLE = 'NUMBA_CUDA_USE_NVIDIA_BINDING'


def ignore_unusable_nvidia_binding() -> None:
    """Must run before numba.cuda is first imported. Where the binding works, the user's choice stands.

    With the variable set, numba's built-in target imports ``cuda.cuda``, which cuda-bindings 13 no longer has.
    numba-cuda never imports that module. The environment is left alone, so that child processes see what was set.
    """
    if not os.environ.get(_VARIABLE) or not importlib.util.find_spec('numba'):
        return
    config = importlib.import_module('numba.core.config')
    # numba has already switched the setting off if the `cuda` package is missing altogether.
    if not getattr(config, 'CUDA_USE_NVIDIA_BINDING', False) or importlib.util.find_spec('cuda.cuda'):
        return
    target = importlib.util.find_spec('numba.cuda')
    if target and 'numba_cuda' not in Path(str(target.origin)).parts:
        logging.warning(
            f"Ignoring {_VARIABLE}={os.environ[_VARIABLE]}: numba can't use the installed cuda-bindings. "
            "NeMo doesn't need the variable; unset it."
        )
        vars(config)['CUDA_USE_NVIDIA_BINDING'] = 0
        # Now, because numba reads its settings again whenever one of its variables changes.
        importlib.import_module('numba.cuda')
