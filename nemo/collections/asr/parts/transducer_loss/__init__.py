# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What the RNNT, TDT and multi-blank losses share, whichever implementation computes them."""
