# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""Saving checkpoints and ``.nemo`` files, and resuming from them."""
