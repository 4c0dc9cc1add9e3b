# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Gives a rank server the stand-in for libcuda on which an old numba segfaults."""

import ctypes
import os
import sys


def use(library, numba_folder):
    """Sets a rank server up with the built-in CUDA target and this driver."""
    if numba_folder:
        sys.path.insert(0, str(numba_folder))
    from tests.collections.asr.transducer_loss import numba_setups  # only now: that folder has its own numpy

    numba_setups.hide_numba_cuda()
    numba_setups.pretend_torch_has_a_stream()
    os.environ['NUMBA_CUDA_DRIVER'] = str(library)


def set_api_version(version):
    ctypes.c_int.in_dll(ctypes.CDLL(os.environ['NUMBA_CUDA_DRIVER']), 'api').value = version
