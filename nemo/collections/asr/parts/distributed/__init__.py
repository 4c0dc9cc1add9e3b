# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""What keeps the ranks of an ASR run in step, and their numbers equal to those of one process."""
