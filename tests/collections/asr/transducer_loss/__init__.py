# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Tests of the transducer losses, on CPU, in numba's CUDA simulator and on a GPU."""
