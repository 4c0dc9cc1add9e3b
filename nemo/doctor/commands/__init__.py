# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""One module for each command, with ``add_arguments(parser)`` and ``run(options)``.

All are imported for ``--help``, so they import torch and the collections only once they run.
"""
