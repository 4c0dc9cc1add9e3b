# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

"""``python -m nemo.doctor``."""

import sys

from nemo.doctor.cli import main

if __name__ == '__main__':
    sys.exit(main())
