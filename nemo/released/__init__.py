# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Functions and classes of earlier releases that no patch needs any more. Their old paths forward to these."""
