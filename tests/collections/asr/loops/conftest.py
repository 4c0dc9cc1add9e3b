# SPDX-FileCopyrightText: Copyright (c) 2026 The NeMo Steady contributors
# SPDX-License-Identifier: Apache-2.0

from tests.collections.asr.ranks.conftest import corpus  # noqa: F401
